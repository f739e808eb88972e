// Generated from tools/kernels/kda/portable/kernels.cu. Do not edit.
// Prefill for per-channel gates (GDN-2 and KDA), by mma.sync and cp.async. One persistent block
// runs on each SM, and a step of 16 tokens passes through three roles.
//
//   planner     1 warp          finds the block's share of the work and lists its steps
//   preparers   2 to 13 warps   load a step each, apply its gates, and form T and P
//   state       up to 8 warps   the recurrence itself, for 16 columns of V each
//
// Steps are short because the decay inside one costs a matrix product for each halving of it. V may
// be spread over several blocks, each of which repeats the preparation. With cuts the kernel runs
// twice, and the fix-up between.
#include "delta/fix_up.cuh"
#include "kda/portable/planner.cuh"
#include "kda/portable/preparer.cuh"
#include "kda/portable/recurrence.cuh"

KERNEL(32 * kda::kWarps, 1) kda_steps(GRID_CONSTANT kda::Problem problem) {
  using namespace kda;
  Header& shared = ptx::shared_memory<Header>();
  if (const int order = ptx::thread_index(); order < kOrders) {
    ptx::init(shared.planned[order], 1);
    ptx::init(shared.prepared[order], kWarpArrivals);
    ptx::init(shared.consumed[order], problem.state_warps * kWarpArrivals);
  }
  ptx::sync_block();
  ptx::allow_next_kernel();

  const uint32_t warp = warp_index();
  if (warp < problem.state_warps) {
    Recurrence{shared, problem, warp}.run();
  } else if (warp - problem.state_warps < problem.preparers) {
    Preparer{shared, problem, warp - problem.state_warps}.run();
  } else if (warp == kWarps - 1) {
    run_planner(shared, problem);
  }
}

KERNEL(kda::kFixUpThreads, 1) kda_fix_up(GRID_CONSTANT kda::Problem problem) {
  static_assert(sizeof(delta::SliceFixUp<128>::Rounded) == kda::kFixUpBytes);
  delta::fix_up_slices<128, kda::Traits>(problem.args, problem.plan, problem.args.fix_up_crews);
}
