// Generated from tools/kernels/attention/backward/hopper/kernels.cu. Do not edit.
// Attention's backward pass on Hopper: one persistent block for each SM. A block goes on to the
// next pass when no job of the last is left, so the short jobs of dQ even out the long ones of keys.
#include "attention/backward/hopper/gradients.cuh"
#include "attention/backward/hopper/loaders.cuh"
#include "generated/attention_backward_hopper_variant_types.h"

namespace attention {

// A named barrier after those of the turns, since the roles reach it from different code.
DEVICE void sync_roles() { ptx::sync_threads(1 + kGroups, kThreads); }

template <bool kLoads, int kMakes, int... kLater>
DEVICE void run_passes(const Parameters& parameters, int group, int warp) {
  using P = TiledPass<kMakes>;
  static_assert(sizeof(SharedStorage<P>) <= kSharedBytes && P::kSecondStages > 0);
  SharedStorage<P>& shared = ptx::shared_memory<SharedStorage<P>>();
  const bool leads = kLoads && ptx::thread_index() == 0;
  if (leads) {
    shared.init_barriers();
    ptx::fence_async_proxy();
  }
  sync_roles();
  if constexpr (kLoads) {
    ptx::wait_previous_kernel();
    Loaders<P>{shared, parameters}.run(warp);
  } else {
    Gradients<variant::Element, P>(shared, parameters.call, group, warp).run();
  }
  if constexpr (sizeof...(kLater) > 0) {
    ptx::fence_async_proxy();
    sync_roles();
    if (leads) shared.retire_barriers();
    run_passes<kLoads, kLater...>(parameters, group, warp);
  }
}

template <int... kPasses>
DEVICE void run_roles(const Parameters& parameters) {
  const int group = warp_index() / 4, warp = warp_index() % 4;
  if (group == 0) {
    ptx::shrink_registers<24>();
    run_passes<true, kPasses...>(parameters, 0, warp);
  } else {
    ptx::grow_registers<240>();
    ptx::wait_previous_kernel();
    zero_padding<variant::Element>(parameters.call, 4 * (group - 1) + warp, kBands);
    run_passes<false, kPasses...>(parameters, group - 1, warp);
  }
}

// The registers hold dK and dV together only up to a head size of 128.
template <bool kOnePass>
DEVICE void differentiate(const Parameters& parameters) {
  if constexpr (kOnePass) {
    if constexpr (kHasOnePass) run_roles<kGradQ | kGradK | kGradV>(parameters);
  } else if constexpr (kHeadDim + kValueDim <= 256) {
    run_roles<kGradK | kGradV, kGradQ>(parameters);
  } else {
    run_roles<kGradK, kGradV, kGradQ>(parameters);
  }
}

}  // namespace attention

KERNEL(attention::kEndThreads, 6) attention_prepare(GRID_CONSTANT attention::Call call) {
  attention::prepare<attention::variant::Element, attention::kBands>(call);
}

KERNEL(attention::kThreads, 1) attention_passes(GRID_CONSTANT attention::Parameters parameters) {
  attention::differentiate<false>(parameters);
}

KERNEL(attention::kThreads, 1) attention_one_pass(GRID_CONSTANT attention::Parameters parameters) {
  attention::differentiate<true>(parameters);
}

KERNEL(attention::kEndThreads, 4) attention_finish(GRID_CONSTANT attention::Call call) {
  attention::finish<attention::variant::Element>(call);
}
