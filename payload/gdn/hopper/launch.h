// Generated from tools/kernels/gdn/hopper/launch.h. Do not edit.
// Launches GDN prefill on Hopper: one kernel on the plain route, three on the CP route.
#pragma once

#include "gdn/hopper/parameters.h"
#include "gdn/plan_checks.h"
#include "generated/gdn_hopper_variant.h"
#include "host/tensor_map.h"

namespace gdn {

enum KernelIndex { kChunks, kFixUp };

constexpr cuda::Kernel kKernels[] = {
    {"gdn_prefill_chunks", kThreads, kSharedBytes},
    {"gdn_prefill_fix_up", kFixUpThreads, sizeof(FixUpShared)},
};

static cuda::Program<2> program(kKernels);

static void attach(const void* cubin, size_t) { program.attach(cubin); }

static void launch(const Args& args, DLDevice device) {
  check_problem(args, variant::kDType);
  Parameters parameters;
  Problem& problem = parameters.problem;
  problem = {args, checked_plan(args)};

  const cuda::Program<2>::Scope gpu(program, device);
  cuda::encode_ragged_tiles(parameters.q, args.q, args.tokens, args.q_heads, kHeadDim);
  cuda::encode_ragged_tiles(parameters.k, args.k, args.tokens, args.k_heads, kHeadDim);
  cuda::encode_ragged_tiles(parameters.v, args.v, args.tokens, args.v_heads, kHeadDim);
  cuda::encode_ragged_tiles(parameters.output, args.output, args.tokens, args.heads, kHeadDim);

  problem.plan.phase = args.segment_chunks > 0 ? Phase::kSummarise : Phase::kFinish;
  gpu.launch(kChunks, args.blocks, parameters, false);
  if (args.launches < 2) return;
  gpu.launch(kFixUp, args.fix_up_crews * args.heads * kFixUpBlocksPerHead, problem, true);
  if (args.launches < 3) return;
  problem.plan.phase = Phase::kFinish;
  gpu.launch(kChunks, args.blocks, parameters, true);
}

}  // namespace gdn
