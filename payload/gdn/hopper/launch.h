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
    {"gdn_prefill_fix_up", kFixUpThreads, kFixUpSharedBytes},
};

static cuda::Program<2> program(kKernels);

static void attach(const void* cubin, size_t) { program.attach(cubin); }

static void launch(const Args& args, DLDevice device) {
  check_problem(args, variant::kDType);
  ffi::require(args.key_dim == kHeadDim && args.value_dim == kHeadDim, "the head size must be 128");
  ffi::require(
      args.fix_up_rows == 16 || args.fix_up_rows == 32 || args.fix_up_rows == kFixUpMostRows,
      "the fix-up takes 16, 32 or 64 rows in a block");
  Parameters parameters;
  Problem& problem = parameters.problem;
  problem = {args, checked_plan(args, {kKeptRow, kKeptElements, kStateWarps})};
  if (args.tokens == 0 && !(args.write_empty && args.output_state.data)) return;

  const cuda::Program<2>::Scope gpu(program, device);
  auto encode = [&](TensorMap& map, Tensor<3> tensor, int64_t heads) {
    // An empty tensor may have no address, yet a map needs a valid one.
    const uintptr_t state = reinterpret_cast<uintptr_t>(args.output_state.data);
    if (args.tokens == 0) tensor.data = reinterpret_cast<void*>(state / 16 * 16);
    cuda::encode_ragged_tiles(map, tensor, args.tokens, heads, kHeadDim);
  };
  encode(parameters.q, args.q, args.q_heads);
  encode(parameters.k, args.k, args.k_heads);
  encode(parameters.v, args.v, args.v_heads);
  encode(parameters.output, args.output, args.heads);

  problem.plan.phase = args.segment_chunks > 0 ? Phase::kSummarise : Phase::kFinish;
  gpu.launch(kChunks, args.blocks, parameters, false);
  if (args.launches < 2) return;
  gpu.launch(kFixUp, args.fix_up_crews * args.heads * (kHeadDim / args.fix_up_rows), problem, true);
  if (args.launches < 3) return;
  problem.plan.phase = Phase::kFinish;
  gpu.launch(kChunks, args.blocks, parameters, true);
}

}  // namespace gdn
