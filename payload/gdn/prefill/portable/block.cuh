// Generated from tools/kernels/gdn/prefill/portable/block.cuh. Do not edit.
// Gives each warp of a block its role.
#pragma once

#include "gdn/prefill/portable/gram.cuh"
#include "gdn/prefill/portable/planner.cuh"
#include "gdn/prefill/portable/recurrence.cuh"
#include "generated/gdn_portable_variant_types.h"

namespace gdn {

template <class OwnTraits>
struct Variant {
  using Traits = OwnTraits;
  using Element = variant::Element;
  static constexpr int kMostKeyDim = variant::kMostKeyDim;
};

// `around_planner` takes the planner's work, and runs it.
template <class Traits, class States, class Around>
DEVICE void run_block(const Problem& problem, States run_states, Around around_planner) {
  using Config = Variant<Traits>;
  const SharedStorage shared{ptx::shared_memory<Header>(), problem.layout};
  if (ptx::thread_index() == 0) shared->init_barriers(32 * problem.state_warps);
  ptx::sync_block();

  // The Gram warps come last, on the schedulers that get the fewest state warps.
  const int warp = warp_index(), helper = warp - kMostStateWarps;
  if (warp < problem.state_warps) {
    const int part = ptx::block_index() & ((1 << problem.args.split_values) - 1);
    run_states(Recurrence<Config>{shared, problem, 16 * (part * problem.state_warps + warp)});
  } else if (helper == 0) {
    around_planner([&] { run_planner<Traits>(shared, problem); });
  } else if (helper == 1) {
    run_inverter<variant::Element>(shared);
  } else if (helper > 1) {
    Gram<Config>{shared, problem.args, problem.plan, helper == 3}.run();
  }
}

}  // namespace gdn
