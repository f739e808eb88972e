// Generated from tools/kernels/gdn/prefill/hopper/round_sync.cuh. Do not edit.
// The CP route's two rounds of blocks are one launch, and the second waits for the first.
//
// The workspace arrives uninitialised, so each block of the first round raises a flag of its own.
// The last block to have seen them all lowers them, for a replay of the same launch.
#pragma once

#include "gdn/prefill/hopper/shared.cuh"
#include "scheduler/rounds.cuh"

namespace gdn {

DEVICE void sync_state_warps(const Args& args) {
  ptx::sync_threads(kStateBarrier, 32 * kStateWarps >> args.split_values);
}

// By the state warps, once they have stored their last state.
DEVICE void report_summarised(const Problem& problem, int block) {
  const auto& [args, gates, plan] = problem;
  const int thread = ptx::thread_index();
  if (block == 0 && thread < kSummarised) plan.counters[thread] = 0;
  sync_state_warps(args);
  if (thread == 0) ptx::store_release(&plan.counters[kSummarised + block], plan.token);
}

// By the first `threads` threads, which share the flags and must then meet at a barrier.
DEVICE void await_summaries(const Args& args, const LaunchPlan& plan, int threads) {
#pragma unroll 1
  for (int block = ptx::thread_index(); block < args.blocks; block += threads) {
    ptx::wait_acquire(&plan.counters[kSummarised + block], plan.token);
  }
  ptx::sync_warp();
  ptx::fence_async_proxy_global();  // The fix-up reads M by TMA.
}

// By one warp, after that barrier.
DEVICE void lower_flags_if_last(const Problem& problem) {
  const auto& [args, gates, plan] = problem;
  uint64_t* passed = &plan.counters[kBlocksPassed];
  const int before = ptx::shuffle<int>(lane_index() == 0 ? ptx::add_release(passed, 1) : 0, 0);
  if (before != args.blocks - 1) return;
  ptx::wait_acquire(passed, args.blocks);
#pragma unroll 1
  for (int block = lane_index(); block < args.blocks; block += 32) {
    plan.counters[kSummarised + block] = 0;
  }
}

}  // namespace gdn
