// On the CP route each block works through both rounds, and between them all blocks meet.
//
// The workspace arrives uninitialised, so each place of the first round has a flag of its own. The
// last block to have seen them all lowers them and the claims, for a replay of the same launch.
#pragma once

#include "gdn/hopper/shared.cuh"
#include "scheduler/rounds.cuh"

namespace gdn {

// CUDA may start blocks in any order, and none may wait for one that is not running. So each claims
// its place in the first round, and afterwards takes any place that stays unclaimed for long.
//
// Places drawn from a counter would be simpler, and up to 25% slower: see docs/architecture.md.
struct Claims {
  static constexpr int kPatience = 64;  // looks, of under a microsecond each

  const Problem& problem;

  DEVICE uint64_t* claim(uint32_t place) const {
    return problem.plan.counters + kSummarised + problem.args.blocks + place;
  }

  // One more than an unclaimed place, or 0.
  DEVICE uint32_t find_unclaimed() const {
    const uint32_t blocks = problem.args.blocks;
    uint32_t found = 0;
#pragma unroll 1
    for (uint32_t start = 0; ptx::ballot(start < blocks); start += 5 * 32) {
#pragma unroll
      for (int i = 0; i < 5; ++i) {  // One trip to memory covers a card.
        const uint32_t place = lesser(start + 32 * i + lane_index(), blocks - 1);
        if (ptx::load_relaxed(claim(place)) != problem.plan.token) found = place + 1;
      }
    }
    return ptx::warp_max(found);
  }

  // By one warp. The block's next place, which is in the second round once the first has none left.
  DEVICE uint32_t next_place(bool starting) const {
    const uint32_t own = ptx::block_index();
    if (!ptx::ballot(problem.args.segment_chunks > 0)) return own;
    const uint64_t token = problem.plan.token;
#pragma unroll 1
    for (int looks = -starting;; ++looks) {
      const uint32_t found = looks < 0 ? own + 1 : find_unclaimed();
      if (found == 0) return problem.plan.summarising_blocks + own;
      const bool tries = (looks < 0 || looks >= kPatience) && lane_index() == 0;
      if (ptx::ballot(tries && ptx::exchange(claim(found - 1), token) != token)) return found - 1;
    }
  }
};

DEVICE void sync_state_warps(const Args& args) {
  ptx::sync_threads(kStateBarrier, 32 * kStateWarps >> args.split_values);
}

// By the state warps, once they have stored their last state of the first round. Returns when
// every block's have.
DEVICE void exchange_summaries(const SharedStorage& shared, const Problem& problem) {
  const auto& [args, gates, plan] = problem;
  const int thread = ptx::opaque(ptx::thread_index());
  sync_state_warps(args);
  if (thread == 0) {
#pragma unroll 1
    for (int i = 0; i < shared.places_held; ++i) {
      const int place = shared.places[i];
      if (place == 0) plan.counters[kSlicesFinished] = plan.counters[kBlocksPassed] = 0;
      ptx::store_release(&plan.counters[kSummarised + place], plan.token);
    }
  }
  ptx::sync_warp();
#pragma unroll 1
  for (int place = thread; place < args.blocks; place += 32 * kStateWarps >> args.split_values) {
    ptx::wait_acquire(&plan.counters[kSummarised + place], plan.token);
  }
  ptx::sync_warp();
  ptx::fence_async_proxy_global();  // The fix-up reads M by TMA.
  sync_state_warps(args);
}

// By one warp, after that.
DEVICE void lower_flags_if_last(const Problem& problem) {
  const auto& [args, gates, plan] = problem;
  uint64_t* passed = &plan.counters[kBlocksPassed];
  const int before = ptx::shuffle<int>(lane_index() == 0 ? ptx::add_release(passed, 1) : 0, 0);
  if (before != args.blocks - 1) return;
  ptx::wait_acquire(passed, args.blocks);
#pragma unroll 1
  for (int block = lane_index(); block < 2 * args.blocks; block += 32) {
    plan.counters[kSummarised + block] = 0;
  }
}

}  // namespace gdn
