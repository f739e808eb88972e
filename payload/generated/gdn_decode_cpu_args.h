// Generated from tools/specs/gdn.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace gdn::decode_step {

struct Args {
  Tensor<4> q;  // [sequences, tokens, key_heads, key_dim]
  Tensor<4> k;  // [sequences, tokens, key_heads, key_dim]
  Tensor<4> v;  // [sequences, tokens, heads, value_dim]
  Tensor<4> output;  // [sequences, tokens, heads, value_dim]
  Tensor<3> a;  // [sequences, tokens, heads]
  Tensor<3> b;  // [sequences, tokens, heads]
  Tensor<1> a_log;  // [heads]
  Tensor<1> dt_bias;  // [heads]
  Tensor<4> state;  // [slots, heads, value_dim, key_dim]
  Tensor<1> read_slots;  // [sequences], optional
  Tensor<1> write_slots;  // [sequences], optional
  // A dimension that only absent tensors have is 0.
  int64_t sequences;
  int64_t tokens;
  int64_t key_heads;
  int64_t key_dim;
  int64_t heads;
  int64_t value_dim;
  int64_t slots;

  double scale;
  bool l2norm;
  int64_t threads;
};

}  // namespace gdn::decode_step
