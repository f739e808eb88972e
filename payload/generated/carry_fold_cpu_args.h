// Generated from tools/specs/carry.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace carry {

struct Args {
  Tensor<4> sums;  // [maps, heads, value_dim, key_dim]
  Tensor<4> transitions;  // [maps, heads, key_dim, key_dim]
  Tensor<1> linked;  // [maps], optional
  Tensor<3> start;  // [heads, value_dim, key_dim], optional
  Tensor<4> folded;  // [kept, heads, rows, key_dim]
  // A dimension that only absent tensors have is 0.
  int64_t maps;
  int64_t heads;
  int64_t value_dim;
  int64_t key_dim;
  int64_t kept;
  int64_t rows;

  int64_t steps;
  bool reverse;
  int64_t threads;
};

}  // namespace carry
