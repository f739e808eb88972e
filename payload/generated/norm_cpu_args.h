// Generated from tools/specs/norm.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace gated_norm {

struct Args {
  Tensor<3> x;  // [tokens, heads, size]
  Tensor<3> gate;  // [tokens, heads, size]
  Tensor<1> weight;  // [size]
  Tensor<3> output;  // [tokens, heads, size], optional
  Tensor<3> grad_output;  // [tokens, heads, size], optional
  Tensor<3> grad_x;  // [tokens, heads, size], optional
  Tensor<3> grad_gate;  // [tokens, heads, size], optional
  Tensor<1> grad_weight;  // [size], optional
  Tensor<1> workspace;  // [workspace_floats], optional
  // A dimension that only absent tensors have is 0.
  int64_t tokens;
  int64_t heads;
  int64_t size;
  int64_t workspace_floats;

  double eps;
  bool silu;
  int64_t threads;
};

}  // namespace gated_norm
