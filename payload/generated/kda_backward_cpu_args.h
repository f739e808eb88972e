// Generated from tools/specs/kda.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace kda::backward {

struct Args {
  Tensor<3> q;  // [tokens, q_heads, key_dim]
  Tensor<3> k;  // [tokens, k_heads, key_dim]
  Tensor<3> v;  // [tokens, v_heads, value_dim]
  Tensor<3> log_gate;  // [tokens, heads, key_dim], optional
  Tensor<3> erase_gate;  // [tokens, heads, key_dim], optional
  Tensor<3> write_gate;  // [tokens, heads, value_dim], optional
  Tensor<2> beta;  // [tokens, heads], optional
  Tensor<1> a_log;  // [heads], optional
  Tensor<2> dt_bias;  // [heads, key_dim], optional
  Tensor<1> cu_seqlens;  // [offsets], optional
  Tensor<1> has_initial_state;  // [sequences], optional
  Tensor<4> initial_state;  // [sequences, heads, value_dim, key_dim], optional
  Tensor<3> grad_output;  // [tokens, heads, value_dim]
  Tensor<4> grad_output_state;  // [sequences, heads, value_dim, key_dim], optional
  Tensor<3> grad_q;  // [tokens, q_heads, key_dim]
  Tensor<3> grad_k;  // [tokens, k_heads, key_dim]
  Tensor<3> grad_v;  // [tokens, v_heads, value_dim]
  Tensor<3> grad_log_gate;  // [tokens, heads, key_dim], optional
  Tensor<3> grad_erase_gate;  // [tokens, heads, key_dim], optional
  Tensor<3> grad_write_gate;  // [tokens, heads, value_dim], optional
  Tensor<2> grad_beta;  // [tokens, heads], optional
  Tensor<1> grad_a_log;  // [heads], optional
  Tensor<2> grad_dt_bias;  // [heads, key_dim], optional
  Tensor<4> grad_initial_state;  // [sequences, heads, value_dim, key_dim], optional
  Tensor<1> workspace;  // [workspace_bytes], optional
  // A dimension that only absent tensors have is 0.
  int64_t tokens;
  int64_t q_heads;
  int64_t key_dim;
  int64_t k_heads;
  int64_t v_heads;
  int64_t value_dim;
  int64_t heads;
  int64_t offsets;
  int64_t sequences;
  int64_t workspace_bytes;

  double scale;
  bool raw_gates;
  double lower_bound;
  bool beta_is_logit;
  bool l2norm;
  int64_t threads;
};

}  // namespace kda::backward
