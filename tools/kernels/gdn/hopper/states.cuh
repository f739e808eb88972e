// The states that do not go through a swap: a state warp loads and stores its own 16 rows.
#pragma once

#include "delta/state_io.cuh"
#include "gdn/hopper/workspace.cuh"

namespace gdn {

// With kDirect the state is the caller's, and has aligned pairs.
template <bool kStore, bool kDirect>
DEVICE void move_state(StateRows& state, const Args& args, const LaunchPlan& plan, StatePlace place,
                       int head, int first_row) {
  if (!kDirect && place.kind >= StatePlace::kWorkspace) {
    return move_stored<kStore>(state, stored_state(plan, place.index)[first_row / 16]);
  }
  move_rows<kStore, kDirect>(state, view_in_pool<Traits>(args, place, head), first_row);
}

template <class Config>
DEVICE void load_state(StateRows& state, const Problem& problem, StatePlace place, int head,
                       int first_row) {
  const auto& [args, gates, plan] = problem;
  const bool identity = Config::Traits::kReverse && place.kind == StatePlace::kIdentity;
  if (place.kind == StatePlace::kZeros || identity) return set_diagonal(state, identity, first_row);
  if constexpr (!Config::kDirect) await_hand_over(plan, place, first_row);
  move_state<false, Config::kDirect>(state, args, plan, place, head, first_row);
}

template <class Config>
DEVICE void store_state(StateRows& state, const Problem& problem, StatePlace place, int head,
                        int first_row) {
  const auto& [args, gates, plan] = problem;
  if constexpr (Config::Traits::kReverse) {
    if (ptx::ballot(place.kind == StatePlace::kWorkspace && place.index >= plan.first_transition)) {
      const int cut_state = place.index - plan.first_transition + plan.first_cut_state;
      return stored_transition(plan, cut_state).store(state, first_row, 1.0f);
    }
  }
  if (Config::Traits::kFollows && place.kind == StatePlace::kWorkspace) ptx::wait_previous_kernel();
  move_state<true, Config::kDirect>(state, args, plan, place, head, first_row);
  if constexpr (!Config::kDirect) announce_hand_over(plan, place, first_row);
}

// Starts fetching a chunk's initial state into L2, if it is dense.
DEVICE void prefetch_state(const Args& args, const Chunk& chunk, bool split, int half) {
  if (chunk.source.kind != StatePlace::kInitial) return;
  const StateView view = view_in_pool<Traits>(args, chunk.source, chunk.head);
  const bool dense = view.row_stride * view.column_stride == kHeadDim &&
                     view.row_stride + view.column_stride == kHeadDim + 1;
  if (!dense || reinterpret_cast<uint64_t>(view.data) % 16 != 0) return;
  const int bytes = kStateElements * element_bytes(view.dtype) >> split;
  ptx::prefetch_bytes(view.data + half * bytes, bytes);
}

}  // namespace gdn
