// Generated from tools/kernels/attention/portable/launch.h. Do not edit.
// Launches the generic attention kernel: the schedule, the kernel for the dtype, and the merge of
// split sequences.
#pragma once

#include "attention/launch.h"
#include "attention/portable/parameters.h"
#include "generated/attention_generic_args.h"
#include "host/launch.h"

namespace attention {

// For Q, K and V.
constexpr uint32_t shared_bytes(int key_size, int value_size) {
  return kJobBytes + (2 * ((key_size + 63) / 64) + (value_size + 63) / 64) * kTileBytes;
}

enum KernelIndex { kSchedule, kFp32, kBf16, kFp16, kMerge, kKernelCount };

constexpr cuda::Kernel kKernels[kKernelCount] = {
    {"attention_schedule", 32, 0},
    {"attention_fp32", kThreads, kJobBytes},
    {"attention_bf16", kThreads, shared_bytes(kMaxHeadSize, kMaxHeadSize)},
    {"attention_fp16", kThreads, shared_bytes(kMaxHeadSize, kMaxHeadSize)},
    {"attention_merge", 32 * kMergeWarps, sizeof(MergeStorage)},
};

static cuda::Program<kKernelCount> program(kKernels);

static void attach(const void* cubin, size_t bytes) { program.attach(cubin, bytes); }

static void launch(const Args& args, DLDevice device) {
  const DType dtype = args.q.dtype;
  Call call = checked_call(args, dtype, kMaxHeadSize, kMaxHeadSize, kBands * kBandRows);
  if (args.q_tokens == 0) return;

  const KernelIndex kernel = dtype == DType::kFloat32    ? kFp32
                             : dtype == DType::kBFloat16 ? kBf16
                                                         : kFp16;
  const uint32_t bytes = kernel == kFp32 ? kJobBytes : shared_bytes(args.head_dim, args.value_dim);
  const cuda::Program<kKernelCount>::Scope gpu(program, device);
  gpu.launch(kSchedule, 1, call, false);
  gpu.launch(kernel, args.blocks, bytes, call, false);
  if (call.splits.segment_keys > 0) gpu.launch(kMerge, merge_blocks(call), call, false);
}

}  // namespace attention
