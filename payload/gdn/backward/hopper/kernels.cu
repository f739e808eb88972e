// Generated from tools/kernels/gdn/backward/hopper/kernels.cu. Do not edit.
// The backward pass of GDN prefill on Hopper.
//
//   reverse   a scan from the last chunk: dV, and G after each window of 128 tokens
//   replay    a scan from the first: U, and S before each window
//   windows   dQ, dK and the gates' gradients. With U, dV, S and G known, windows are independent.
//   totals    what several jobs of that kernel share, if anything
//
// Neither scan needs the other. They run side by side if the plan leaves SMs for the replay, which
// otherwise takes each one as the reverse scan leaves it. Two SMs share an instruction cache that
// holds only one scan's loops, so their blocks are launched in pairs.
#define PAIRED_BLOCKS

#include "delta/backward/zeros.cuh"
#include "gdn/backward/hopper/gate_gradients.cuh"
#include "gdn/backward/hopper/loader.cuh"
#include "gdn/backward/hopper/planner.cuh"
#include "gdn/backward/hopper/rows.cuh"
#include "gdn/backward/hopper/scans.cuh"
#include "gdn/backward/hopper/totals.cuh"
#include "gdn/hopper/block.cuh"
#include "generated/gdn_backward_hopper_variant.h"
#include "generated/gdn_backward_hopper_variant_types.h"

namespace gdn::backward {

template <bool kReverse>
struct Scan : BasicScan<ScanTraits<kReverse>, variant::Element> {
  static constexpr bool kChooses = true, kQueries = kReverse;
  static constexpr bool kRescaleQueries = kReverse && !is_bf16(variant::Element{});
};

constexpr int kRowRegisters = 232, kOtherRegisters = 40;

DEVICE void run_windows(const WindowParameters& parameters) {
  WindowStorage& shared = ptx::shared_memory<WindowStorage>();
  const int thread = ptx::thread_index(), group = warp_index() / 4, warp = warp_index() % 4;
  if (thread == 0) {
    shared.init_barriers();
    ptx::fence_async_proxy();
  }
  if (thread < kWindow) {
    for (TokenVector& vector : shared.vectors) vector[thread / kChunk][thread % kChunk] = 1.0f;
  }
  ptx::sync_block();
  if (group < 2) {
    ptx::grow_registers<kRowRegisters>();
    RowGradients<variant::Element>{{shared, parameters, group, warp}}.run();
  } else {
    ptx::shrink_registers<kOtherRegisters>();
    if (warp == 0) return WindowPlanner{shared, parameters}.run();
    if (warp == 1) return GateGradients{shared, parameters}.run();
    ptx::wait_previous_kernel();  // The others touch nothing of the scans' before a tile is loaded.
    if (warp == 2) {
      const Args& args = parameters.args;
      // The reverse scan has done dV's.
      delta::backward::zero_gradients(args, kHeadDim, kHeadDim, [&](uint32_t row) {
        delta::backward::zero_gates(args.grad_g, row, args.heads);
      });
      return;
    }
    if (ptx::elect_one()) WindowLoader{shared, parameters}.run();
  }
}

}  // namespace gdn::backward

// The numbers are those of KernelIndex.
#if !defined(ONLY_KERNEL) || ONLY_KERNEL == 0
KERNEL(gdn::kThreads, 1) gdn_backward_reverse(GRID_CONSTANT gdn::Parameters parameters) {
  ptx::allow_next_kernel();
  gdn::run_chunks<gdn::backward::Scan<true>, gdn::backward::WindowSteps>(parameters);
}
#endif

#if !defined(ONLY_KERNEL) || ONLY_KERNEL == 1
KERNEL(gdn::kThreads, 1) gdn_backward_replay(GRID_CONSTANT gdn::Parameters parameters) {
  // The windows' kernel waits for this one alone, so a spare block outlasts the reverse scan.
  if (ptx::block_index() + 1 == ptx::block_count()) ptx::wait_previous_kernel();
  ptx::allow_next_kernel();
  gdn::run_chunks<gdn::backward::Scan<false>, gdn::backward::WindowSteps>(parameters);
}
#endif

#if !defined(ONLY_KERNEL) || ONLY_KERNEL == 2
KERNEL(gdn::backward::kWindowThreads, 1)
gdn_backward_windows(GRID_CONSTANT gdn::backward::WindowParameters parameters) {
  gdn::backward::run_windows(parameters);
}
#endif

#if !defined(ONLY_KERNEL) || ONLY_KERNEL == 3
KERNEL(gdn::backward::kTotalsThreads, 1)
gdn_backward_totals(GRID_CONSTANT gdn::backward::WindowParameters parameters) {
  using namespace gdn::backward;
  ptx::wait_previous_kernel();
  total_decays(parameters);
  if (parameters.args.v_heads < parameters.args.heads) {
    total_values<gdn::backward::variant::Element>(parameters);
  }
}
#endif
