// Generated from tools/kernels/conv/backward/portable/launch.h. Do not edit.
// Launches the convolution's backward pass, and then the sum of the filter's gradient.
#pragma once

#include "common/column_sums.h"
#include "conv/portable/checked_grid.h"
#include "generated/conv_backward_cuda_args.h"
#include "generated/conv_backward_cuda_variant.h"
#include "host/launch.h"

namespace conv::backward {

constexpr cuda::Kernel kKernels[] = {
    {"conv_backward", kBlockThreads, 0},
    {"conv_filter_gradient", column_sums::kThreads, sizeof(column_sums::Storage)},
};

static cuda::Program<2> program(kKernels);

static void attach(const void* cubin, size_t bytes) { program.attach(cubin, bytes); }

static void launch(const Args& args, DLDevice device) {
  check_backward(args);
  for (const Tensor<2>* rows : {&args.x, &args.grad_output, &args.grad_x})
    require_short_rows(*rows);
  BasicParameters<Args> p{{}, args};
  const int64_t sequences = args.grad_initial_state.present ? args.sequences : 0;
  const int64_t blocks = lay_out(p.grid, args, sequences, variant::kDType);
  const int64_t sums = (kMostTaps + 1) * args.channels;
  ffi::require(sums < kMostCount && p.grid.runs * sums <= args.workspace_floats,
               "the workspace is too small for the plan");
  const cuda::Program<2>::Scope gpu(program, device);
  if (blocks > 0) gpu.launch(0, blocks, p, false);
  gpu.launch(1, column_sums::blocks_for(sums), p, false);
}

}  // namespace conv::backward
