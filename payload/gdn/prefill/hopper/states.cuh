// Generated from tools/kernels/gdn/prefill/hopper/states.cuh. Do not edit.
// The states that do not go through a swap: a state warp loads and stores its own 16 rows.
#pragma once

#include "delta/state_io.cuh"
#include "gdn/prefill/hopper/parameters.h"

namespace gdn {

using StateRows = float[kHeadDim / 2];

template <bool kPaired>
DEVICE void load_state(StateRows& state, const Args& args, const LaunchPlan& plan, StatePlace place,
                       int head, int first_row) {
  if (place.kind <= StatePlace::kIdentity) {
    return set_diagonal(state, place.kind == StatePlace::kIdentity, first_row);
  }
  await_hand_over(plan, place, first_row);
  move_rows<false, kPaired>(state, view_of<Traits>(args, plan, place, head), first_row);
}

template <bool kPaired>
DEVICE void store_state(StateRows& state, const Args& args, const LaunchPlan& plan,
                        StatePlace place, int head, int first_row) {
  move_rows<true, kPaired>(state, view_of<Traits>(args, plan, place, head), first_row);
  announce_hand_over(plan, place, first_row);
}

// Starts fetching a chunk's initial state into L2, if it is dense.
DEVICE void prefetch_state(const Args& args, const LaunchPlan& plan, const Chunk& chunk, bool split,
                           int half) {
  if (chunk.source.kind != StatePlace::kInitial) return;
  const StateView view = view_of<Traits>(args, plan, chunk.source, chunk.head);
  const bool dense = view.row_stride * view.column_stride == kHeadDim &&
                     view.row_stride + view.column_stride == kHeadDim + 1;
  if (!dense || reinterpret_cast<uint64_t>(view.data) % 16 != 0) return;
  const int bytes = kStateElements * element_bytes(view.dtype) >> split;
  ptx::prefetch_bytes(view.data + half * bytes, bytes);
}

}  // namespace gdn
