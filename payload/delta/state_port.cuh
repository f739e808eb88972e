// Generated from tools/kernels/delta/state_port.cuh. Do not edit.
// Loads and stores a warp's 16 rows of a state whose width is known only at run time.
#pragma once

#include "delta/state_io.cuh"
#include "mma/sm80/product.cuh"

namespace delta {

template <class Traits>
struct StatePort {
  const typename Traits::Args& args;
  const LaunchPlan& plan;
  int first_row;
  int groups;  // of columns

  template <bool kStore, int kCount>
  DEVICE void move_dense(float (&state)[kCount], const StateView& view) const {
    const uint32_t lane = ptx::opaque(lane_index());
    float* upper = ptx::in_global_memory(reinterpret_cast<float*>(view.data)) +
                   (first_row + lane / 4) * view.row_stride + lane % 4 * 2;
#pragma unroll
    for (int p = 0; p < kCount / 2; ++p) {
      if (p / 8 >= groups) continue;
      auto& stored =
          *reinterpret_cast<ptx::Float2*>(upper + p % 2 * 8 * view.row_stride + p / 2 * 8);
      ptx::Float2 pair{state[2 * p], state[2 * p + 1]};
      move<kStore>(pair, stored);
      state[2 * p] = pair.x;
      state[2 * p + 1] = pair.y;
    }
  }

  // A state that only these warps will read stays in their own order, which moves in whole lines.
  template <bool kStore, int kCount>
  DEVICE void move_unsorted(float (&state)[kCount], const StateView& view) const {
    float* rows =
        ptx::in_global_memory(reinterpret_cast<float*>(view.data)) + first_row * view.row_stride;
    Float4* own = reinterpret_cast<Float4*>(rows) + ptx::opaque(lane_index());
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      if (i / 16 >= groups) continue;
      Float4 four{{state[i], state[i + 1], state[i + 2], state[i + 3]}};
      move<kStore>(four, own[8 * i]);
      for (int j = 0; j < 4; ++j) state[i + j] = four.of[j];
    }
  }

  // The other formats and strides go group by group, which keeps their code short.
  template <bool kStore, int kCount>
  DEVICE void move_state(float (&state)[kCount], StatePlace place, int head) const {
    StateView view = view_of<Traits>(args, plan, place, head);
    if (place.kind >= StatePlace::kHandOver) return move_unsorted<kStore>(state, view);
    if (view.dtype == DType::kFloat32 &&
        HAS_PAIRS(view.data, sizeof(float), view.column_stride, view.row_stride)) {
      return move_dense<kStore>(state, view);
    }
#pragma unroll 1
    for (int group = 0; group < groups; ++group) {
      float part[16] = {};
      if constexpr (!kStore) move_rows<false>(part, view, first_row);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if constexpr (kStore) part[i % 16] = i / 16 == group ? state[i] : part[i % 16];
        else state[i] = i / 16 == group ? part[i % 16] : state[i];
      }
      if constexpr (kStore) move_rows<true>(part, view, first_row);
      view.data += portable::kGroup * view.column_stride * element_bytes(view.dtype);
    }
  }

  template <int kCount>
  DEVICE void load(float (&state)[kCount], StatePlace place, int head) const {
    if (place.kind <= StatePlace::kIdentity) {
      return set_diagonal(state, place.kind == StatePlace::kIdentity, first_row);
    }
    await_hand_over(plan, place, first_row);
    move_state<false>(state, place, head);
  }

  template <int kCount>
  DEVICE void store(float (&state)[kCount], StatePlace place, int head) const {
    move_state<true>(state, place, head);
    announce_hand_over(plan, place, first_row);
  }

  // Starts fetching an initial state into L2, if its rows are dense.
  DEVICE void prefetch(StatePlace place, int head) const {
    if (place.kind != StatePlace::kInitial || args.initial_state.stride[3] != 1) return;
    const StateView view = view_of<Traits>(args, plan, place, head);
    const int bytes = element_bytes(view.dtype), lane = ptx::opaque(lane_index());
    const char* row = view.data + (first_row + lane / 2) * view.row_stride * bytes;
    const int row_bytes = portable::kGroup * groups * bytes;
#pragma unroll 1
    for (int at = 0; at < row_bytes; at += 256) {
      ptx::prefetch_element(row + lesser(at + lane % 2 * 128, row_bytes - 1));
    }
  }
};

}  // namespace delta
