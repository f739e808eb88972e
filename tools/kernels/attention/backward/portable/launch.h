// Launches the portable kernels of attention's backward pass.
#pragma once

#include "attention/backward/launch.h"
#include "attention/backward/portable/parameters.h"
#include "generated/attention_backward_portable_args.h"
#include "host/launch.h"

namespace attention {

inline uint32_t shared_bytes(int key_size, int value_size) {
  const int first = (key_size + 63) / 64, second = (value_size + 63) / 64;
  const int streamed = is_narrow(key_size, value_size) ? first + second : std::max(first, second);
  return kJobBytes + !kExact * (first + second + streamed) * kTileBytes;
}

enum KernelIndex { kPrepare, kNarrow, kWide, kFinish, kKernelCount };

static const cuda::Kernel kKernels[] = {
    {"attention_prepare", kEndThreads, 0},
    {"attention_narrow", kThreads, shared_bytes(kNarrowSize, kNarrowSize)},
    {"attention_wide", kThreads, shared_bytes(kMaxHeadSize, kMaxHeadSize)},
    {"attention_finish", kEndThreads, 0},
};

static cuda::Program<kKernelCount> program(kKernels);

static void attach(const void* cubin, size_t bytes) { program.attach(cubin, bytes); }

static void launch(const Args& args, DLDevice device) {
  Call call = checked_call(args, variant::kDType, kMaxHeadSize, kMaxHeadSize, kBands * kBandRows);
  ffi::require(!args.one_pass, "the portable kernel has no form of one pass");
  if (args.q_tokens == 0 && args.k_tokens == 0) return;

  const cuda::Program<kKernelCount>::Scope gpu(program, device);
  gpu.launch(kPrepare, prepare_blocks(call), call, false);
  gpu.launch(is_narrow(args.head_dim, args.value_dim) ? kNarrow : kWide, args.blocks,
             shared_bytes(args.head_dim, args.value_dim), call, false);
  if (const uint32_t blocks = finish_blocks(call)) gpu.launch(kFinish, blocks, call, false);
}

}  // namespace attention
