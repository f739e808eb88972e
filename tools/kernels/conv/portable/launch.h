// Launches the causal convolution: one kernel.
#pragma once

#include "conv/portable/checked_grid.h"
#include "generated/conv_cuda_args.h"
#include "generated/conv_cuda_variant.h"
#include "host/launch.h"

namespace conv {

constexpr cuda::Kernel kKernels[] = {{"conv_forward", kBlockThreads, 0}};

static cuda::Program<1> program(kKernels);

static void attach(const void* cubin, size_t bytes) { program.attach(cubin, bytes); }

static void launch(const Args& args, DLDevice device) {
  check_forward(args);
  for (const Tensor<2>* rows : {&args.x, &args.output}) require_short_rows(*rows);
  BasicParameters<Args> p{{}, args};
  const int64_t blocks = lay_out(p.grid, args, args.sequences, variant::kDType);
  if (blocks > 0) cuda::Program<1>::Scope(program, device).launch(0, blocks, p, false);
}

}  // namespace conv
