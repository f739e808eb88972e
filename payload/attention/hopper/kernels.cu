// Generated from tools/kernels/attention/hopper/kernels.cu. Do not edit.
// Attention on Hopper: one persistent block for each SM, with a warpgroup for each strip of a job
// and one more whose warps claim the jobs and load K, V and Q.
#include "attention/hopper/attend.cuh"
#include "attention/hopper/loaders.cuh"
#include "generated/attention_hopper_variant_types.h"

namespace attention {

// Per thread. The warpgroups have at most 512 between them.
constexpr int kAttendRegisters = kStrips == 2 ? 240 : 160, kLoadRegisters = kStrips == 2 ? 24 : 32;
static_assert(kStrips == 2 || kStrips == 3);

DEVICE void run_jobs(const Parameters& parameters) {
  SharedStorage& shared = ptx::shared_memory<SharedStorage>();
  const int group = warp_index() / 4, warp = warp_index() % 4;
  if (ptx::thread_index() == 0) {
    shared.init_barriers();
    ptx::fence_async_proxy();
  }
  ptx::sync_block();

  if (group == 0) {
    ptx::shrink_registers<kLoadRegisters>();
    if (warp == 0) {
      load_blocks<false>(shared.k, shared, parameters);
    } else if (warp == 1) {
      load_blocks<true>(shared.v, shared, parameters);
    } else if (warp == 2) {
      if (ptx::elect_one()) load_queries(shared, parameters.q);
    } else {
      claim_jobs(shared, parameters.call);
    }
  } else {
    ptx::grow_registers<kAttendRegisters>();
    ptx::wait_previous_kernel();
    fill_padding<variant::Element>(parameters.call, 4 * (group - 1) + warp, kBands);
    Attender<variant::Element>{shared, parameters.call, group - 1, warp}.run();
  }
}

}  // namespace attention

KERNEL(32, 1) attention_schedule(GRID_CONSTANT attention::Call call) {
  using namespace attention;
  ptx::allow_next_kernel();
  make_schedule(*call.schedule, call.batch, QueryDivider<kBands>{call.batch, call.splits});
}

KERNEL(attention::kThreads, 1) attention_hopper(GRID_CONSTANT attention::Parameters parameters) {
  attention::run_jobs(parameters);
}

KERNEL(32 * attention::kMergeWarps, 4) attention_merge(GRID_CONSTANT attention::Call call) {
  attention::merge_segments<attention::variant::Element>(call);
}
