// Generated from tools/specs/attention.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace attention::backward {

struct Args {
  Tensor<3> q;  // [q_tokens, heads, head_dim]
  Tensor<3> k;  // [k_tokens, kv_heads, head_dim]
  Tensor<3> v;  // [k_tokens, kv_heads, value_dim]
  Tensor<1> cu_seqlens_q;  // [offsets], optional
  Tensor<1> cu_seqlens_k;  // [offsets], optional
  Tensor<3> output;  // [q_tokens, heads, value_dim]
  Tensor<2> lse;  // [q_tokens, heads]
  Tensor<3> grad_output;  // [q_tokens, heads, value_dim]
  Tensor<2> grad_lse;  // [q_tokens, heads]
  Tensor<3> grad_q;  // [q_tokens, heads, head_dim]
  Tensor<3> grad_k;  // [k_tokens, kv_heads, head_dim]
  Tensor<3> grad_v;  // [k_tokens, kv_heads, value_dim]
  Tensor<1> workspace;  // [workspace_bytes], optional
  // A dimension that only absent tensors have is 0.
  int64_t q_tokens;
  int64_t heads;
  int64_t head_dim;
  int64_t k_tokens;
  int64_t kv_heads;
  int64_t value_dim;
  int64_t offsets;
  int64_t workspace_bytes;
  int64_t sequences;

  double scale;
  int64_t keys_before;
  int64_t keys_after;
  int64_t threads;
};

}  // namespace attention::backward
