// Generated from tools/kernels/gdn/hopper/round_sync.cuh. Do not edit.
// The CP route's two rounds of blocks are one launch, and the second waits for the first.
//
// The workspace arrives uninitialised, so each block of the first round raises a flag of its own.
// The last block to have seen them all lowers them and the claims, for a replay of the same launch.
#pragma once

#include "gdn/hopper/shared.cuh"
#include "scheduler/rounds.cuh"

namespace gdn {

// CUDA may start blocks in any order, and the second round must not wait for a block that is not
// running. So each block of the first claims its place. One of the second that finds a place
// unclaimed for long takes it, and leaves its own in the claim for that block to take instead.
//
// Places drawn from a counter would be simpler, and up to 25% slower: see
// docs/internals/scheduling.md.
struct Claims {
  static constexpr int kPatience = 64;  // looks, of under a microsecond each

  uint64_t* claims;
  uint64_t first;  // A claim holds this plus a place.
  uint32_t blocks;

  DEVICE explicit Claims(const Problem& problem)
      : claims(problem.plan.counters + kSummarised + problem.args.blocks),
        first(problem.plan.token - (uint64_t{1} << 32)),
        blocks(problem.args.blocks) {}

  DEVICE bool is_made(uint64_t claim) const { return claim - first < 2 * blocks; }

  // One more than an unclaimed place, or 0.
  DEVICE uint32_t find_unclaimed() const {
    uint32_t found = 0;
#pragma unroll 1
    for (uint32_t start = lane_index(); start < blocks; start += 5 * 32) {
#pragma unroll
      for (int i = 0; i < 5; ++i) {  // One trip to memory covers a card.
        const uint32_t place = lesser(start + 32 * i, blocks - 1);
        if (!is_made(ptx::load_relaxed(&claims[place]))) found = place + 1;
      }
    }
    return ptx::warp_max(found);
  }

  DEVICE bool try_to_take(uint32_t place, uint32_t own) const {
    const uint64_t seen = ptx::load_relaxed(&claims[place]);
    return !is_made(seen) && ptx::replace_if(&claims[place], seen, first + own) == seen;
  }

  DEVICE uint32_t settle(uint32_t own) const {
    if (own < blocks) {
      const uint64_t before = lane_index() == 0 ? ptx::exchange(&claims[own], first + own) : 0;
      own = ptx::shuffle<uint32_t>(is_made(before) ? before - first : own, 0);
      if (own < blocks) return own;
    }
#pragma unroll 1
    for (int looks = 0; const uint32_t found = find_unclaimed(); ++looks) {
      const bool tries = looks >= kPatience && lane_index() == 0;
      if (ptx::ballot(tries && try_to_take(found - 1, own))) return found - 1;
    }
    return own;
  }
};

// By one warp, as the block starts.
DEVICE void take_place(SharedStorage& shared, const Problem& problem) {
  const Args& args = problem.args;
  uint32_t place = ptx::block_index();
  if (args.segment_chunks > 0 && args.rounds == 2 && place < 2 * args.blocks) {
    place = Claims{problem}.settle(place);
  }
  if (lane_index() == 0) shared.place = place;
}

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
  for (int block = lane_index(); block < 2 * args.blocks; block += 32) {
    plan.counters[kSummarised + block] = 0;
  }
}

}  // namespace gdn
