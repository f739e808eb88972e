// Generated from tools/specs/kda.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace kda::steps {

struct Args {
  Tensor<4> q;  // [batch, tokens, key_heads, key_dim]
  Tensor<4> k;  // [batch, tokens, key_heads, key_dim]
  Tensor<4> v;  // [batch, tokens, heads, value_dim]
  Tensor<4> output;  // [batch, tokens, heads, value_dim], optional
  Tensor<4> a;  // [batch, tokens, heads, key_dim]
  Tensor<3> b;  // [batch, tokens, heads]
  Tensor<1> a_log;  // [heads], optional
  Tensor<2> dt_bias;  // [heads, key_dim], optional
  Tensor<1> starts;  // [offsets], optional
  Tensor<4> state;  // [slots, heads, value_dim, key_dim]
  Tensor<1> read_slots;  // [sequences], optional
  Tensor<1> write_slots;  // [sequences], optional
  Tensor<2> step_slots;  // [sequences, slot_steps], optional
  Tensor<1> seeds;  // [sequences], optional
  Tensor<1> accepted;  // [sequences], optional
  Tensor<5> buffer;  // [buffer_slots, buffer_steps, heads, value_dim, key_dim], optional
  Tensor<1> buffer_rows;  // [sequences], optional
  Tensor<2> parents;  // [sequences, parent_steps], optional
  Tensor<1> counts;  // [sequences], optional
  Tensor<2> path;  // [sequences, path_steps], optional
  // A dimension that only absent tensors have is 0.
  int64_t batch;
  int64_t tokens;
  int64_t key_heads;
  int64_t key_dim;
  int64_t heads;
  int64_t value_dim;
  int64_t offsets;
  int64_t slots;
  int64_t sequences;
  int64_t slot_steps;
  int64_t buffer_slots;
  int64_t buffer_steps;
  int64_t parent_steps;
  int64_t path_steps;

  double scale;
  bool l2norm;
  bool writes_final;
  int64_t null_slot;
  bool raw_gates;
  double lower_bound;
  bool beta_is_logit;
  int64_t threads;
};

}  // namespace kda::steps
