// What every attention launcher checks beyond its generated code.
#pragma once

#include <algorithm>

#include "attention/schedule.h"
#include "host/ffi.h"

namespace attention {

constexpr int64_t kMaxHeadSize = 256;
constexpr int64_t kMaxCount = 1 << 30;  // of tokens, and of strips

// Returns the number of sequences.
template <class Args>
int64_t check_shapes(const Args& args, DType dtype) {
  using ffi::require;
  for (const DType found : {args.q.dtype, args.k.dtype, args.v.dtype, args.output.dtype}) {
    require(found == dtype, "q, k, v and output must all be ", dtype, ", got ", found);
  }
  require(args.head_dim >= 1 && args.head_dim <= kMaxHeadSize, "the head size must be from 1 to ",
          kMaxHeadSize, ", got ", args.head_dim);
  require(args.kv_heads > 0 && args.heads > 0 && args.heads % args.kv_heads == 0, args.kv_heads,
          " KV heads do not divide ", args.heads);
  require(args.cu_seqlens_q.present == args.cu_seqlens_k.present,
          "cu_seqlens_q and cu_seqlens_k must be given together");
  require(args.scale > 0, "scale must be positive, got ", args.scale);
  const int64_t sequences = args.cu_seqlens_q.present ? args.offsets - 1 : 1;
  require(sequences >= 0, "cu_seqlens_q is empty");
  require(std::max(args.q_tokens, args.k_tokens) <= kMaxCount, "there are too many tokens");
  return sequences;
}

// For exp2. Kept finite and normal, so that it turns no score into NaN.
inline float scale_log2(double scale) {
  return std::clamp(scale * 1.4426950408889634, 0x1p-126, 0x1p127);
}

// The checks of a CUDA kernel that takes head sizes up to `widest`.
template <class Args>
Call<Args> checked_call(const Args& args, DType dtype, int64_t widest) {
  using ffi::require;
  const int64_t sequences = check_shapes(args, dtype);
  require(args.head_dim % 8 == 0 && args.head_dim <= widest,
          "the head size must be a multiple of 8 up to ", widest, ", got ", args.head_dim);
  require(args.q_tokens / kStripRows + sequences <= kMaxCount / args.heads,
          "the batch is too large");
  const int64_t needed = sizeof(Schedule) + sequences * sizeof(Entry);
  require(args.workspace_bytes >= needed, "the workspace has ", args.workspace_bytes,
          " bytes, and needs ", needed);
  require(args.blocks >= 1 && args.blocks <= 1 << 16, "the plan has ", args.blocks, " blocks");
  const int64_t key_bytes = 2 * args.head_dim * ffi::info(dtype).bits / 8;
  return {args, static_cast<int32_t>(sequences), static_cast<int32_t>(args.heads / args.kv_heads),
          static_cast<int32_t>(std::clamp<int64_t>(args.section_bytes / key_bytes, 0, kMaxCount)),
          scale_log2(args.scale)};
}

}  // namespace attention
