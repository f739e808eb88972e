// Generated from tools/specs/gdn.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace gdn::backward {

struct Args {
  Tensor<3> q;  // [tokens, q_heads, key_dim]
  Tensor<3> k;  // [tokens, k_heads, key_dim]
  Tensor<3> v;  // [tokens, v_heads, value_dim]
  Tensor<2> g;  // [tokens, heads], optional
  Tensor<2> beta;  // [tokens, heads], optional
  Tensor<1> a_log;  // [heads], optional
  Tensor<1> dt_bias;  // [heads], optional
  Tensor<1> cu_seqlens;  // [offsets], optional
  Tensor<1> has_initial_state;  // [sequences], optional
  Tensor<4> initial_state;  // [sequences, heads, value_dim, key_dim], optional
  Tensor<3> grad_output;  // [tokens, heads, value_dim]
  Tensor<4> grad_output_state;  // [sequences, heads, value_dim, key_dim], optional
  Tensor<3> grad_q;  // [tokens, q_heads, key_dim]
  Tensor<3> grad_k;  // [tokens, k_heads, key_dim]
  Tensor<3> grad_v;  // [tokens, v_heads, value_dim]
  Tensor<2> grad_g;  // [tokens, heads], optional
  Tensor<2> grad_beta;  // [tokens, heads], optional
  Tensor<1> grad_a_log;  // [heads], optional
  Tensor<1> grad_dt_bias;  // [heads], optional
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
  int64_t gate_mode;
  bool beta_is_logit;
  bool l2norm;
  int64_t blocks;
  int64_t split_values;
  int64_t segment_chunks;
  bool even_segments;
  int64_t fix_up_crews;
  int64_t shortest_part;
  int64_t job_cost;
  int64_t output_cost;
  int64_t summary_cost;
  int64_t scan_bytes;
  int64_t window_blocks;
  int64_t shared_bytes;
  bool overlap_launches;
  bool hopper;
  int64_t preparers;
  int64_t slots;
};

}  // namespace gdn::backward
