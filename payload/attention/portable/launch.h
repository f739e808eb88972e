// Generated from tools/kernels/attention/portable/launch.h. Do not edit.
// Launches the generic attention kernel: the schedule, and then the kernel for the dtype.
#pragma once

#include "attention/checks.h"
#include "attention/portable/parameters.h"
#include "host/launch.h"

namespace attention {

constexpr uint32_t shared_bytes(int panels) { return kJobBytes + panels * kPanelBytes; }

enum KernelIndex { kSchedule, kFp32, kBf16, kFp16, kKernelCount };

constexpr cuda::Kernel kKernels[kKernelCount] = {
    {"attention_schedule", 32, 0},
    {"attention_fp32", kThreads, shared_bytes(0)},
    {"attention_bf16", kThreads, shared_bytes(kMostPanels)},
    {"attention_fp16", kThreads, shared_bytes(kMostPanels)},
};

static cuda::Program<kKernelCount> program(kKernels);

static void attach(const void* cubin, size_t bytes) { program.attach(cubin, bytes); }

static void launch(const Args& args, DLDevice device) {
  const DType dtype = args.q.dtype;
  Call<Args> call = checked_call(args, dtype, 64 * kMostPanels);
  if (args.q_tokens == 0) return;

  const KernelIndex kernel = dtype == DType::kFloat32    ? kFp32
                             : dtype == DType::kBFloat16 ? kBf16
                                                         : kFp16;
  const int panels = kernel == kFp32 ? 0 : (args.head_dim + 63) / 64;
  const cuda::Program<kKernelCount>::Scope gpu(program, device);
  gpu.launch(kSchedule, 1, call, false);
  gpu.launch(kernel, args.blocks, shared_bytes(panels), call, false);
}

}  // namespace attention
