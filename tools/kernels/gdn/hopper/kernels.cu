// GDN prefill on Hopper: one persistent block for each SM, with a chunk of 64 tokens passing
// through five roles.
//
//   planner    1 warp     finds the block's share of the work, lists its chunks and their gates
//   loader     1 thread   copies K, Q and V in and the outputs out, by TMA
//   Gram       4 warps    N and P, from K K^T and Q K^T
//   inverters  2 warps    T from N
//   state      8 warps    the recurrence itself
//
// With V split between two blocks, four state warps suffice, and the other four take every second
// chunk as a further Gram warpgroup.
//
// Only the state role depends on the previous chunk; the others run ahead of it. Together the
// roles' loops nearly fill the 32 KB instruction cache, and the kernel is far slower once they
// overflow it.
#include "gdn/fix_up.cuh"
#include "gdn/hopper/gram.cuh"
#include "gdn/hopper/recurrence.cuh"
#include "gdn/hopper/support.cuh"
#include "generated/gdn_hopper_variant.h"
#include "generated/gdn_hopper_variant_types.h"

namespace gdn {

struct Variant {
  using Element = variant::Element;
  static constexpr bool kRescaleKeys = variant::kDType == DType::kFloat16;
};

// Per thread. The four warpgroups have 512 between them, and wgmma cannot use the first 24.
constexpr int kStateRegisters = 176, kGramRegisters = 96, kSupportRegisters = 64;

template <class Config>
DEVICE void run_chunks(const Parameters& parameters) {
  Shared& shared = ptx::shared_memory<Shared>();
  const Problem& problem = parameters.problem;
  const int group = warp_index() / 4, warp = warp_index() % 4;
  if (ptx::thread_index() == 0) {
    shared.init_barriers(kStateWarps >> problem.args.split_values);
    ptx::fence_async_proxy();
  }
  ptx::sync_block();
  ptx::allow_next_kernel();

  const bool split = problem.args.split_values;
  if (group < (split ? 1 : 2)) {
    ptx::grow_registers<kStateRegisters>();
    Recurrence<Config>{shared, problem, group, warp}.run();
  } else if (group < 3) {
    ptx::shrink_registers<kGramRegisters>();
    Gram<Config>{shared, problem.args, problem.plan, warp, group == 1, split ? 2u : 1u}.run();
  } else {
    ptx::shrink_registers<kSupportRegisters>();
    if (warp < static_cast<int>(kInverseWarps)) run_inverter<Config>(shared, warp);
    else if (warp == 2) run_planner(shared, problem);
    else if (ptx::elect_one()) Loader{shared, parameters}.run();
  }
}

}  // namespace gdn

KERNEL(gdn::kThreads, 1) gdn_prefill_chunks(GRID_CONSTANT gdn::Parameters parameters) {
  gdn::run_chunks<gdn::Variant>(parameters);
}

KERNEL(gdn::kFixUpThreads, 1) gdn_prefill_fix_up(GRID_CONSTANT gdn::Problem problem) {
  gdn::run_fix_up(problem.args, problem.plan);
}
