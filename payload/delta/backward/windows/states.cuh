// Generated from tools/kernels/delta/backward/windows/states.cuh. Do not edit.
// S and G, 64 rows at a time, for a warp's channels.
//
// Where shared memory has room for two such panels, TMA brings them there. Otherwise they come
// straight to the registers, a panel ahead.
#pragma once

#include "delta/backward/scans.cuh"
#include "delta/backward/windows/shared.cuh"
#include "ptx/tma.cuh"

namespace delta::backward {

template <class Variant>
class States {
  using View = StepView<Variant>;
  using Eight = Piece<typename Variant::Element>;

 public:
  // Before a barrier.
  DEVICE static void init(const View& view) {
    if (!is_staged(view) || view.thread > 0) return;
#if PTX_ARCH >= 900
    for (ptx::Barrier& barrier : view.shared.staged) ptx::init(barrier, 1);
    ptx::fence_async_proxy();
#endif
  }

  // Once every warp has taken the panel two before.
  DEVICE static void stage(const View& view, int panel) {
    const int rows = lesser(static_cast<int>(view.args.value_dim) - 64 * panel, 64);
    if (!is_staged(view) || rows <= 0 || view.warp + 1 < kWindowWarps) return;
#if PTX_ARCH >= 900
    if (!ptx::elect_one()) return;
    const int bytes = rows / 16 * row_bytes(view);
    const int64_t first = first_byte(view) + 4 * panel * row_bytes(view);
    ptx::Barrier& barrier = view.shared.staged[panel % 2];
    char* const place = place_of(view, panel);
    ptx::arrive_expecting(barrier, 2 * bytes);
    ptx::bulk_load(place, view.problem.states + first, bytes, barrier);
    ptx::bulk_load(place + kStagedBytes / 4, view.problem.grad_states + first, bytes, barrier);
#endif
  }

  DEVICE void start(const View& view) {
    offset_ = first_byte(view) + own_bytes(view);
    for (int slot = 0; slot < 4; ++slot) states_[slot] = grad_states_[slot] = {};
    if (is_staged(view) || view.step.window.length == 0) return;
#pragma unroll
    for (int slot = 0; slot < 4; ++slot) fetch(view, slot, 16 * slot < view.args.value_dim);
  }

  DEVICE void await(const View& view, int panel) {
    if (!is_staged(view)) return;
    ptx::wait(view.shared.staged[panel % 2], parities_ >> panel % 2 & 1);
    parities_ ^= 1 << panel % 2;
#pragma unroll
    for (int slot = 0; slot < 4; ++slot) {
      const char* const own = place_of(view, panel) + own_bytes(view) + slot * row_bytes(view);
      states_[slot] = Eight::load(own), grad_states_[slot] = Eight::load(own + kStagedBytes / 4);
    }
  }

  // Gives 16 of the panel's rows as left operands.
  DEVICE void take(const View& view, Fragment& s, Fragment& g, int panel, int slot) {
    turn(s, states_[slot]);
    turn(g, grad_states_[slot]);
    const int next = 64 * (panel + 1) + 16 * slot;
    fetch(view, slot, next < (is_staged(view) ? 0 : static_cast<int>(view.args.value_dim)));
  }

 private:
  DEVICE static bool is_staged(const View& view) {
    return PTX_ARCH >= 900 && Variant::kSlices == 1 && view.problem.staged_states;
  }
  DEVICE static char* place_of(const View& view, int panel) {
    return &ptx::shared_element(reinterpret_cast<char*>(&view.shared),
                                view.problem.staged_states + panel % 2 * (kStagedBytes / 2));
  }

  DEVICE static int key_blocks(const View& view) {
    return static_cast<int>(view.args.key_dim) / 16;
  }
  DEVICE static int row_bytes(const View& view) { return key_blocks(view) * sizeof(KeptBlock); }
  DEVICE static int64_t first_byte(const View& view) {
    const int state = view.step.window.place * static_cast<int>(view.args.heads) + view.step.head;
    return int64_t{state} * (static_cast<int>(view.args.value_dim) / 16 * row_bytes(view));
  }

  // A warp past the last channel repeats the last block, and has its share of the pairs.
  DEVICE static uint32_t own_bytes(const View& view) {
    const int block = view.first_channel() / 16 + view.warp;
    return lesser(block, key_blocks(view) - 1) * sizeof(KeptBlock) + view.lane() * sizeof(Eight);
  }

  DEVICE void fetch(const View& view, int slot, bool exists) {
    if (exists) {
      states_[slot] = Eight::load(ptx::in_global_memory(view.problem.states) + offset_);
      grad_states_[slot] = Eight::load(ptx::in_global_memory(view.problem.grad_states) + offset_);
    }
    offset_ += row_bytes(view);
  }

  // With the channels as rows: the lane's first in the upper half, and its second in the lower.
  DEVICE static void turn(Fragment& block, const Eight& kept) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const uint32_t even = kept.words[side], odd = kept.words[2 + side];
      block[2 * side] = ptx::join_halves<false>(even, odd);
      block[2 * side + 1] = ptx::join_halves<true>(even, odd);
    }
  }

  int64_t offset_;
  uint32_t parities_ = 0;
  Eight states_[4], grad_states_[4];
};

}  // namespace delta::backward
