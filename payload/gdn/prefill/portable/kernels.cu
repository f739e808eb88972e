// Generated from tools/kernels/gdn/prefill/portable/kernels.cu. Do not edit.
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
#include "gdn/prefill/portable/gram.cuh"
#include "gdn/prefill/portable/planner.cuh"
#include "gdn/prefill/portable/recurrence.cuh"
#include "generated/gdn_portable_variant_types.h"

namespace gdn {

struct Variant {
  using Element = variant::Element;
  static constexpr int kMostKeyDim = variant::kMostKeyDim;
  static constexpr bool kRescaleKeys = variant::kDType == DType::kFloat16;
};

template <class Config>
DEVICE void run_chunks(const Problem& problem) {
  const SharedStorage shared{ptx::shared_memory<Header>(), problem.layout};
  if (ptx::thread_index() == 0) shared->init_barriers(32 * problem.state_warps);
  ptx::sync_block();
  ptx::allow_next_kernel();

  // The Gram warps come last, on the schedulers that get the fewest state warps.
  const int warp = warp_index(), helper = warp - kMostStateWarps;
  if (warp < problem.state_warps) {
    const int part = ptx::block_index() & ((1 << problem.args.split_values) - 1);
    Recurrence<Config>{shared, problem, 16 * (part * problem.state_warps + warp)}.run();
  } else if (helper == 0) {
    run_planner(shared, problem);
  } else if (helper == 1) {
    run_inverter<typename Config::Element>(shared);
  } else if (helper > 1) {
    Gram<Config>{shared, problem.args, problem.plan, helper == 3}.run();
  }
}

}  // namespace gdn

KERNEL(gdn::kPortableThreads, 1) gdn_portable_chunks(GRID_CONSTANT gdn::Problem problem) {
  gdn::run_chunks<gdn::Variant>(problem);
}

KERNEL(gdn::kSliceThreads, 1) gdn_portable_fix_up(GRID_CONSTANT gdn::Problem problem) {
  gdn::fix_up_slices<gdn::Variant::kMostKeyDim, gdn::Traits>(problem.args, problem.plan,
                                                             problem.args.fix_up_crews);
}
