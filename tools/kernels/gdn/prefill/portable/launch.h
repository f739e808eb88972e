// Launches the portable GDN prefill: one kernel on the plain route, three on the CP route.
#pragma once

#include "gdn/prefill/portable/problem.h"
#include "host/launch.h"

namespace gdn {

enum KernelIndex { kChunks, kFixUp };

constexpr cuda::Kernel kKernels[] = {
    {"gdn_portable_chunks", kPortableThreads, 227 * 1024},
    {"gdn_portable_fix_up", kSliceThreads, kSliceBytes},
};

static cuda::Program<2> program(kKernels);

static void attach(const void* cubin, size_t bytes) { program.attach(cubin, bytes); }

static void launch(const Args& args, DLDevice device) {
  Problem problem = checked_problem(args);
  if (!has_work(args)) return;

  const cuda::Program<2>::Scope gpu(program, device);
  problem.plan.summarising_blocks = args.segment_chunks > 0 ? args.blocks : 0;
  gpu.launch(kChunks, args.blocks, problem.layout.end, problem, false);
  if (args.rounds < 2) return;
  const int64_t slices = args.fix_up_crews * args.heads * (args.value_dim / 16);
  gpu.launch(kFixUp, slices, problem, args.overlap_launches);
  if (args.rounds < 3) return;
  problem.plan.summarising_blocks = 0;
  gpu.launch(kChunks, args.blocks, problem.layout.end, problem, args.overlap_launches);
}

}  // namespace gdn
