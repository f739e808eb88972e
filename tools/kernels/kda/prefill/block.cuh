// Gives each warp of a block its role.
#pragma once

#include "kda/prefill/preparer.cuh"
#include "kda/prefill/recurrence.cuh"

namespace kda {

template <Job kJob, class States, class Plan>
DEVICE void run_block(const Problem& problem, States run_states, Plan plan) {
  Header& shared = ptx::shared_memory<Header>();
  const uint32_t warp = warp_index();
  // A warp sets up its barriers one by one, so all take a share.
  if (ptx::elect_one()) {
#pragma unroll
    for (int order = 0; order < kOrders; order += kWarps) {
      ptx::init(shared.planned[order + warp], 1);
      ptx::init(shared.prepared[order + warp], kWarpArrivals);
      ptx::init(shared.consumed[order + warp], problem.state_warps * kWarpArrivals);
    }
    Copies::init(shared, problem, warp);
  }
  ptx::sync_block();

  if (warp < problem.state_warps) {
    take_state_registers();
    run_states(StateWarp{shared, problem, warp});
  } else {
    spare_registers();
    const uint32_t index = warp - problem.state_warps;
    if (index < problem.preparers) Preparer<kJob>{shared, problem, index}.run();
    else if (warp == kWarps - 1) plan(shared);
  }
}

}  // namespace kda
