// Generated from tools/kernels/norm/portable/launch.h. Do not edit.
// Launches a pass of the gated RMS norm.
#pragma once

#include "common/column_sums.h"
#include "generated/norm_cuda_variant.h"
#include "host/launch.h"
#include "norm/checks.h"
#include "norm/portable/parameters.h"

namespace gated_norm {

enum KernelIndex { kForward, kForwardWide, kBackward, kBackwardWide, kSum, kKernelCount };

constexpr cuda::Kernel kKernels[kKernelCount] = {
    {"norm_forward", kNarrowThreads, 0},
    {"norm_forward_wide", kWideThreads, sizeof(Storage<kWideThreads>)},
    {"norm_backward", kNarrowThreads, sizeof(Storage<kNarrowThreads>)},
    {"norm_backward_wide", kWideThreads, sizeof(Storage<kWideThreads>)},
    {"norm_weight_gradient", column_sums::kThreads, sizeof(column_sums::Storage)},
};

static cuda::Program<kKernelCount> program(kKernels);

static void attach(const void* cubin, size_t bytes) { program.attach(cubin, bytes); }

static void launch(const Args& args, DLDevice device) {
  using ffi::require;
  const bool backward = check_pass(args);
  const int64_t rows = args.tokens * args.heads;
  require(args.x.dtype == variant::kDType, "x must be ", variant::kDType);
  require(args.size % kLaneColumns == 0 && args.size <= kLaneColumns * kWideThreads,
          "a row must have a multiple of 8 columns, up to 8192");
  require(rows < 1 << 30 && args.block_rows > 0 && args.block_rows < 1 << 30,
          "the rows, or the plan's share of them, are out of range");
  for (const auto* x :
       {&args.x, &args.gate, &args.output, &args.grad_output, &args.grad_x, &args.grad_gate}) {
    require(static_cast<uint64_t>(x->stride[0] | x->stride[1]) >> 32 == 0, "a stride is too large");
  }

  Parameters p{};
  p.args = args, p.eps = args.eps, p.reciprocal_size = 1.0 / args.size;
  p.rows = rows, p.blocks = (rows + args.block_rows - 1) / args.block_rows;
  p.by_heads = divisor(std::max<int64_t>(args.heads, 1));
  while (kLaneColumns << p.team_bits < args.size) ++p.team_bits;
  require(!backward || p.blocks * args.size <= args.workspace_floats,
          "the workspace is too small for the plan");
  const cuda::Program<kKernelCount>::Scope gpu(program, device);
  if (rows > 0)
    gpu.launch((backward ? kBackward : kForward) + (p.team_bits > 5), p.blocks, p, false);
  if (backward) gpu.launch(kSum, column_sums::blocks_for(args.size), p, false);
}

}  // namespace gated_norm
