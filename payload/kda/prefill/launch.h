// Generated from tools/kernels/kda/prefill/launch.h. Do not edit.
// Launches the prefill for per-channel gates: one kernel, three with cuts, or four with replays.
#pragma once

#include "kda/prefill/problem.h"

namespace kda {

enum KernelIndex { kSteps, kFixUp, kProbe };

constexpr cuda::Kernel kKernels[] = {
    {"kda_steps", 32 * kWarps, kMostSharedBytes},
    {"kda_fix_up", kFixUpThreads, kFixUpBytes},
    {"kda_probe", kProbeThreads, kProbeBytes},
};

static cuda::Program<3> program(kKernels);

static void attach(const void* cubin, size_t bytes) { program.attach(cubin, bytes); }

static void launch(const Args& args, DLDevice device) {
  Problem problem = checked_problem(args);
  if (!delta::has_work(args)) return;
  const cuda::Program<3>::Scope gpu(program, device);
  if (args.hopper) encode_maps(problem);
  const bool replays = problem.args.replays, overlap = args.overlap_launches;
  const bool twice = replays || args.segment_chunks > 0;
  if (replays) gpu.launch(kProbe, args.heads, problem, false);
  if (twice) {
    problem.plan.summarising_blocks = args.blocks;
    gpu.launch(kSteps, args.blocks, problem.slots_end, problem, replays && overlap);
    gpu.launch(kFixUp, problem.fix_up_blocks + replays * problem.plan.teams, problem, overlap);
    problem.plan.summarising_blocks = 0;
  }
  gpu.launch(kSteps, args.blocks, problem.slots_end, problem, twice && overlap);
}

}  // namespace kda
