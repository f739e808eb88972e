// Generated from tools/kernels/attention/checks.h. Do not edit.
// What every attention launcher checks beyond its generated code.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "host/ffi.h"

namespace attention {

constexpr int64_t kMaxHeadSize = 256;
constexpr int64_t kMaxCount = 1 << 30;  // of tokens and of jobs, and a window's widest side

// For either pass. `rows` are the tensors that have q's dtype.
template <class Args>
void check_shapes(const Args& args, DType dtype, std::initializer_list<DType> rows) {
  using ffi::require;
  for (const DType found : rows) {
    require(found == dtype, "q, k, v and output must all be ", dtype, ", got ", found);
  }
  for (const int64_t size : {args.head_dim, args.value_dim}) {
    require(size >= 1 && size <= kMaxHeadSize, "the head size must be from 1 to ", kMaxHeadSize,
            ", got ", size);
  }
  require(args.kv_heads > 0 && args.heads > 0 && args.heads % args.kv_heads == 0, args.kv_heads,
          " KV heads do not divide ", args.heads);
  require(args.scale > 0, "scale must be positive, got ", args.scale);
  for (const int64_t side : {args.keys_before, args.keys_after}) {
    require(side >= 0 && side <= kMaxCount, "a side of the window is ", side);
  }
  require(args.sequences >= 0, "cu_seqlens_q is empty");
  require(std::max(args.q_tokens, args.k_tokens) <= kMaxCount, "there are too many tokens");
}

template <class Args>
void check_forward(const Args& args, DType dtype) {
  using ffi::require;
  const bool paged = args.block_table.present;
  require(args.k.present != paged && args.v.present != paged && args.k_pages.present == paged &&
              args.v_pages.present == paged,
          "give either k and v, or their pages and block_table");
  check_shapes(args, dtype,
               {args.q.dtype, paged ? args.k_pages.dtype : args.k.dtype,
                paged ? args.v_pages.dtype : args.v.dtype, args.output.dtype});
  require(args.cu_seqlens_k.present == (args.cu_seqlens_q.present && !paged),
          "cu_seqlens_k must be given with cu_seqlens_q, unless the keys are paged");
  if (!paged) return;
  require(args.seqused_k.present, "block_table needs seqused_k");
  require(args.page_size > 0 && args.page_size % 16 == 0 && args.page_size <= kMaxCount,
          "a page must hold a multiple of 16 keys, got ", args.page_size);
  require(args.table_width <= kMaxCount / args.page_size, "block_table is too wide");
}

template <class Args>
void check_backward(const Args& args, DType dtype) {
  check_shapes(args, dtype,
               {args.q.dtype, args.k.dtype, args.v.dtype, args.output.dtype, args.grad_output.dtype,
                args.grad_q.dtype, args.grad_k.dtype, args.grad_v.dtype});
  ffi::require(args.cu_seqlens_q.present == args.cu_seqlens_k.present,
               "cu_seqlens_q and cu_seqlens_k must be given together");
}

// For exp2. Kept finite and normal, so that it turns no score into NaN.
inline float scale_log2(double scale) {
  return std::clamp(scale * 1.4426950408889634, 0x1p-126, 0x1p127);
}

}  // namespace attention
