// Generated from tools/kernels/attention/hopper/launch.h. Do not edit.
// Launches attention on Hopper: the schedule, the kernel that starts up beside it, and the merge of
// split sequences.
#pragma once

#include <numeric>

#include "attention/hopper/parameters.h"
#include "attention/launch.h"
#include "generated/attention_hopper_args.h"
#include "host/tensor_map.h"

namespace attention {

enum KernelIndex { kSchedule, kJobs, kMerge, kKernelCount };

constexpr cuda::Kernel kKernels[] = {
    {"attention_schedule", 32, 0},
    {"attention_hopper", kThreads, kSharedBytes},
    {"attention_merge", 32 * kMergeWarps, sizeof(MergeStorage)},
};

static cuda::Program<kKernelCount> program(kKernels);

static void attach(const void* cubin, size_t bytes) { program.attach(cubin, bytes); }

// Columns past the head size lie outside the map, and load as zeros.
inline MapSteps encode_cache(TensorMap& map, Cache cache, const Args& args, int piece_rows) {
  const int64_t step = std::gcd(cache.page_stride, cache.rows.stride[0]);
  const int64_t page = cache.page_stride / step, row = cache.rows.stride[0] / step;
  const int64_t end =
      args.pages > 0 ? (args.pages - 1) * page + args.page_size * row : args.k_tokens;
  ffi::require(end <= INT32_MAX, "k and v are too large for their strides: make the stride of ",
               "their pages a multiple of the stride of their tokens");
  if (end == 0) cache.rows.data = args.q.data;  // a map needs a valid address
  cuda::encode_ragged_tiles(map, cache.rows, end, args.kv_heads, cache.size, piece_rows,
                            args.pages > 0, step);
  return {static_cast<int32_t>(page), static_cast<int32_t>(row)};
}

static void launch(const Args& args, DLDevice device) {
  Parameters parameters;
  Call& call = parameters.call;
  call = checked_call(args, variant::kDType, variant::kHeadDim, variant::kValueDim,
                      kBands * kBandRows);
  if (args.q_tokens == 0) return;

  const cuda::Program<kKernelCount>::Scope gpu(program, device);
  parameters.piece_rows = call.batch.paged ? kPageUnit : variant::kKeys;
  cuda::encode_ragged_tiles(parameters.q, args.q, args.q_tokens, args.heads, args.head_dim,
                            kBandRows);
  parameters.k_steps = encode_cache(parameters.k, call.k, args, parameters.piece_rows);
  parameters.v_steps = encode_cache(parameters.v, call.v, args, parameters.piece_rows);
  gpu.launch(kSchedule, 1, call, false);
  gpu.launch(kJobs, args.blocks, parameters, true);
  if (call.splits.segment_keys > 0) gpu.launch(kMerge, merge_blocks(call), call, true);
}

}  // namespace attention
