// Moves a warp's 16 rows of the state between its accumulators and global memory. Pair p of the
// accumulators holds row lane / 4 + 8 * (p % 2), columns 8 * (p / 2) + 2 * (lane % 4) and the next.
#pragma once

#include "delta/views.h"
#include "ptx/tma.cuh"
#include "scheduler/chunks.cuh"

namespace delta {

using namespace scheduler;

struct StateView {
  char* data;
  int64_t row_stride, column_stride;  // in elements
  DType dtype;
};

template <class Traits>
DEVICE const Tensor<4>& pool_of(const typename Traits::Args& args, StatePlace::Kind kind) {
  if constexpr (Traits::kCheckpoints) {
    return kind == StatePlace::kInitial ? args.initial_state
           : kind == StatePlace::kFinal ? args.output_state
                                        : args.checkpoints;
  } else {
    return kind == StatePlace::kInitial ? args.initial_state : args.output_state;
  }
}

template <class Traits>
DEVICE StateView view_in_pool(const typename Traits::Args& args, StatePlace place, int head) {
  const Tensor<4>& pool = pool_of<Traits>(args, place.kind);
  const int64_t offset = place.index * pool.stride[0] + head * pool.stride[1];
  return {static_cast<char*>(pool.data) + offset * element_bytes(pool.dtype), pool.stride[2],
          pool.stride[3], pool.dtype};
}

template <class Traits>
DEVICE StateView view_of(const typename Traits::Args& args, const LaunchPlan& plan,
                         StatePlace place, int head) {
  if (place.kind >= StatePlace::kWorkspace) {
    float* state = plan.states + int64_t{place.index} * plan.state_layout.elements;
    return {reinterpret_cast<char*>(state), plan.state_layout.row, 1, DType::kFloat32};
  }
  return view_in_pool<Traits>(args, place, head);
}

// Two neighbours of a row, as stored.
template <class Bits>
struct alignas(2 * sizeof(Bits)) StoredPair {
  Bits x, y;
};

template <bool kStore, class Value>
DEVICE void move(Value& in_register, Value& in_memory) {
  if constexpr (kStore) in_memory = in_register;
  else in_register = in_memory;
}

// With aligned pairs. `upper` is the lane's first element.
template <bool kStore, class Bits, int kPairs>
DEVICE void move_pairs(StoredPair<Bits> (&pairs)[kPairs], Bits* upper, int64_t down) {
#pragma unroll
  for (int p = 0; p < kPairs; ++p) {
    Bits* at = upper + p % 2 * 8 * down + p / 2 * 8;
    move<kStore>(pairs[p], *reinterpret_cast<StoredPair<Bits>*>(at));
  }
}

// With any strides.
template <bool kStore, class Bits, int kPairs>
DEVICE void move_elements(StoredPair<Bits> (&pairs)[kPairs], Bits* upper, int64_t down,
                          int64_t right) {
#pragma unroll
  for (int p = 0; p < kPairs; p += 2, upper += 8 * right) {
    move<kStore>(pairs[p].x, upper[0]);
    move<kStore>(pairs[p].y, upper[right]);
    move<kStore>(pairs[p + 1].x, upper[8 * down]);
    move<kStore>(pairs[p + 1].y, upper[8 * down + right]);
  }
}

template <bool kStore, class Format, class Bits, int kPairs>
DEVICE void convert(float (&state)[2 * kPairs], StoredPair<Bits> (&pairs)[kPairs]) {
#pragma unroll
  for (int p = 0; p < kPairs; ++p) {
    if constexpr (sizeof(Format) == sizeof(float)) {
      move<kStore>(state[2 * p], pairs[p].x);
      move<kStore>(state[2 * p + 1], pairs[p].y);
    } else if constexpr (kStore) {
      const uint32_t bits = ptx::pack<Format>(state[2 * p], state[2 * p + 1]);
      pairs[p] = {static_cast<Bits>(bits), static_cast<Bits>(bits >> 8 * sizeof(Bits))};
    } else {
      const ptx::Float2 wide =
          ptx::unpack<Format>(pairs[p].x | uint32_t{pairs[p].y} << 8 * sizeof(Bits));
      state[2 * p] = wide.x;
      state[2 * p + 1] = wide.y;
    }
  }
}

// Formats of one width share the code that moves them.
template <bool kStore, bool kPaired, class Bits, class Format, class OtherFormat, int kCount>
DEVICE void move_as(float (&state)[kCount], const StateView& view, int64_t first, bool other) {
  StoredPair<Bits> pairs[kCount / 2];
  Bits* upper = ptx::in_global_memory(reinterpret_cast<Bits*>(view.data)) + first;
  auto move_all = [&] {
    if constexpr (kPaired) move_pairs<kStore>(pairs, upper, view.row_stride);
    else move_elements<kStore>(pairs, upper, view.row_stride, view.column_stride);
  };
  if constexpr (!kStore) move_all();
  if (other) convert<kStore, OtherFormat>(state, pairs);
  else convert<kStore, Format>(state, pairs);
  if constexpr (kStore) move_all();
}

template <bool kStore, bool kPaired, int kCount>
DEVICE void move_columns(float (&state)[kCount], const StateView& view, int64_t first) {
  using namespace ptx;
  if (view.dtype == DType::kFloat32) {
    move_as<kStore, kPaired, float, float, float>(state, view, first, false);
  } else if (kPaired || element_bytes(view.dtype) == 2) {
    move_as<kStore, kPaired, uint16_t, Bf16, Fp16>(state, view, first,
                                                   view.dtype == DType::kFloat16);
  } else {
    move_as<kStore, false, uint8_t, E4m3, E5m2>(state, view, first,
                                                view.dtype == DType::kFloat8E5M2);
  }
}

// The view's first 2 * kCount columns. With kPaired it must have aligned pairs of 16 or 32 bits.
template <bool kStore, bool kPaired = false, int kCount>
DEVICE void move_rows(float (&state)[kCount], const StateView& view, int first_row) {
  const uint32_t lane = ptx::opaque(lane_index()), bytes = element_bytes(view.dtype);
  int64_t first = (first_row + lane / 4) * view.row_stride + lane % 4 * 2 * view.column_stride;
  if (kPaired || HAS_PAIRS(view.data, bytes, view.column_stride, view.row_stride)) {
    return move_columns<kStore, true>(state, view, first);
  }
  // Written out, the rarer layouts would be a fifth of a kernel's code, and slow every start. So a
  // loop takes them, and the registers pass through it in turn.
  constexpr int kTurn = 16;
  float queue[kCount];
  for (int i = 0; i < kCount; ++i) queue[i] = kStore ? ptx::fresh_copy(state[i]) : 0.0f;
#pragma unroll 1
  for (int done = 0; done < kCount; done += kTurn, first += 2 * kTurn * view.column_stride) {
    float turn[kTurn];
    for (int i = 0; i < kTurn; ++i) turn[i] = queue[i];
    move_columns<kStore, false>(turn, view, first);
    for (int i = 0; i < kCount; ++i)
      queue[i] = i + kTurn < kCount ? queue[i + kTurn] : turn[i % kTurn];
  }
  for (int i = 0; i < kCount && !kStore; ++i) state[i] = queue[i];
}

template <int kCount>
DEVICE void set_diagonal(float (&state)[kCount], float value, int first_row) {
  const int lane = ptx::opaque(lane_index());
  const int diagonal = first_row + lane / 4 - lane % 4 * 2;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    state[i] = i / 4 * 8 + i % 2 - i / 2 % 2 * 8 == diagonal ? value : 0.0f;
  }
}

DEVICE uint64_t* hand_over_flag(const LaunchPlan& plan, StatePlace place, int first_row) {
  return plan.flags + place.index * plan.state_layout.warps + first_row / 16;
}

// The reader clears the flag, so that a replay of the same launch finds it clear.
DEVICE void await_hand_over(const LaunchPlan& plan, StatePlace place, int first_row) {
  if (place.kind != StatePlace::kHandOver) return;
  uint64_t* flag = hand_over_flag(plan, place, first_row);
  ptx::wait_acquire(flag, plan.token);
  ptx::sync_warp();
  if (lane_index() == 0) *flag = 0;
}

DEVICE void announce_hand_over(const LaunchPlan& plan, StatePlace place, int first_row) {
  if (place.kind != StatePlace::kHandOver) return;
  ptx::sync_warp();
  if (lane_index() == 0) ptx::store_release(hand_over_flag(plan, place, first_row), plan.token);
}

}  // namespace delta
