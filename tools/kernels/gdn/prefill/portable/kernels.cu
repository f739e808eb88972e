// GDN prefill by mma.sync and cp.async, for sm_80 and later and any head size. One persistent
// block runs on each SM, and a chunk of 64 tokens passes through four roles.
//
//   planner    1 warp         finds the block's share of the work, lists its chunks and their gates
//   Gram       2 warps        load K and Q; A and P, from K K^T and Q K^T
//   inverter   1 warp         T from A
//   state      up to 8 warps  the recurrence itself, for 16 columns of V each
//
// A wider V is spread over several blocks, each of which repeats the first three roles.
#include "delta/fix_up.cuh"
#include "gdn/prefill/portable/block.cuh"

KERNEL(gdn::kPortableThreads, 1) gdn_portable_chunks(GRID_CONSTANT gdn::Problem problem) {
  using namespace gdn;
  ptx::allow_next_kernel();
  run_block<Traits>(
      problem,
      [](const Recurrence<Variant<Traits>>& steps) {
        ptx::wait_previous_kernel();
        run_states(steps);
      },
      [](auto plan) { plan(); });
}

KERNEL(gdn::kSliceThreads, 1) gdn_portable_fix_up(GRID_CONSTANT gdn::Problem problem) {
  gdn::fix_up_slices<gdn::variant::kMostKeyDim, gdn::Traits>(problem.args, problem.plan,
                                                             problem.args.fix_up_crews);
}
