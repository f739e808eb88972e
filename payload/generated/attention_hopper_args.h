// Generated from tools/specs/attention.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace attention {

struct Args {
  Tensor<3> q;  // [q_tokens, heads, head_dim]
  Tensor<3> k;  // [k_tokens, kv_heads, head_dim]
  Tensor<3> v;  // [k_tokens, kv_heads, head_dim]
  Tensor<3> output;  // [q_tokens, heads, head_dim]
  Tensor<1> cu_seqlens_q;  // [offsets], optional
  Tensor<1> cu_seqlens_k;  // [offsets], optional
  Tensor<2> lse;  // [q_tokens, heads], optional
  Tensor<1> workspace;  // [workspace_bytes], optional
  // A dimension that only absent tensors have is 0.
  int64_t q_tokens;
  int64_t heads;
  int64_t head_dim;
  int64_t k_tokens;
  int64_t kv_heads;
  int64_t offsets;
  int64_t workspace_bytes;

  double scale;
  bool causal;
  int64_t blocks;
  int64_t section_bytes;
};

}  // namespace attention
