// Generated from tools/kernels/attention/launch.h. Do not edit.
// What the CUDA launchers of the forward pass share.
#pragma once

#include "attention/batch.h"
#include "attention/call.h"

namespace attention {

inline Cache cache_of(const Tensor<3>& packed, const Tensor<4>& paged, int32_t size) {
  if (packed.present) return {packed, 0, size};
  const Tensor<3> page{paged.data, {paged.stride[1], paged.stride[2], 1}, paged.dtype, true};
  return {page, paged.stride[0], size};
}

template <class Args>
Splits checked_splits(const Args& args, int64_t job_rows, Workspace& workspace) {
  if (args.segment_keys == 0) return {};
  ffi::require(args.places >= 1 && args.places <= 1 << 16 && args.segment_keys > 0 &&
                   args.segment_keys <= kMaxCount && args.spare_rows >= 0 &&
                   args.spare_rows <= kMaxCount / 4,
               "the plan's splits are out of range");
  const int64_t of_sequence = Splits::kMostWaves * args.places * job_rows / 2;
  const int64_t rows =
      std::min(args.q_tokens * args.heads, args.sequences * of_sequence) + args.spare_rows;
  ffi::require(rows <= kMaxCount, "the batch is too large");
  return {static_cast<int32_t>(args.places), static_cast<int32_t>(args.segment_keys),
          static_cast<int32_t>(args.spare_rows), workspace.take<Merge>(args.sequences),
          workspace.take<float>(rows * (Splits::kHeaderFloats + args.value_dim))};
}

// For a kernel that takes head sizes up to these, and whose jobs keep `job_rows` queries.
template <class Args>
Call checked_call(const Args& args, DType dtype, int64_t widest_keys, int64_t widest_values,
                  int64_t job_rows) {
  check_forward(args, dtype);
  Workspace workspace(args);
  Call call{checked_batch(args, widest_keys, widest_values),
            workspace.take_schedule(args.sequences),
            checked_splits(args, job_rows, workspace),
            args.q,
            args.output,
            args.lse,
            cache_of(args.k, args.k_pages, args.head_dim),
            cache_of(args.v, args.v_pages, args.value_dim)};
  call.scale_log2 = scale_log2(args.scale);
  call.batch.seqused_k = args.seqused_k;
  if (args.block_table.present) {
    ffi::require(args.pages <= kMaxCount, "there are too many pages");
    call.batch.paged = true;
    call.batch.k_tokens = args.table_width * args.page_size;
    call.pages = {args.block_table, static_cast<int32_t>(args.pages),
                  static_cast<int32_t>(args.page_size), divisor(args.page_size)};
  }
  return call;
}

inline uint32_t merge_blocks(const Call& call) {
  const int64_t rows = int64_t{call.batch.q_tokens} * call.batch.heads;
  return std::min<int64_t>((rows - 1) / kMergeWarps + 1, 4 * call.splits.places);
}

}  // namespace attention
