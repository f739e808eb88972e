// S and G, 64 rows at a time, for a warp's channels. They come straight to the registers, a panel
// ahead. Hopper has the shared memory for two panels, and TMA to bring them a step ahead.
#pragma once

#include "delta/backward/scans.cuh"
#include "delta/backward/windows/shared.cuh"
#include "ptx/tma.cuh"

namespace delta::backward {

// Where a step's S or G lies among the kept states.
struct KeptPlace {
  int key_blocks, row_bytes;  // of a row of blocks
  int64_t first;
  uint32_t own;  // the bytes to the lane's piece in a row

  // A warp past the last channel repeats the last block, and has its share of the pairs.
  template <class View>
  DEVICE explicit KeptPlace(const View& view)
      : key_blocks(static_cast<int>(view.args.key_dim) / 16),
        row_bytes(key_blocks * sizeof(KeptBlock)) {
    const int state = view.step.window.place * static_cast<int>(view.args.heads) + view.step.head;
    const int block = lesser<int>(view.first_channel() / 16 + view.warp, key_blocks - 1);
    first = int64_t{state} * (static_cast<int>(view.args.value_dim) / 16 * row_bytes);
    own = block * sizeof(KeptBlock) + view.lane() * sizeof(Tile::Piece);
  }
};

// A kept block as a left operand: the lane's first channel in the upper half, and its second in the
// lower.
DEVICE void turn(Fragment& block, const Tile::Piece& kept) {
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    const uint32_t even = kept.pairs[side], odd = kept.pairs[2 + side];
    block[2 * side] = ptx::join_halves<false>(even, odd);
    block[2 * side + 1] = ptx::join_halves<true>(even, odd);
  }
}

// A block calls `init` before its first barrier, and `stage` once every warp has taken the panel
// two before. `start` comes before a step's panels, and `await` before each. `take` gives a panel's
// rows from 16 * `slot` on.
template <class Variant, bool kStaged = StepView<Variant>::kStagesStates>
class States {
  using View = StepView<Variant>;

 public:
  DEVICE static void init(const View&) {}
  DEVICE static void stage(const View&, int) {}
  DEVICE void await(const View&, int) const {}

  DEVICE void start(const View& view) {
    const KeptPlace place(view);
    offset_ = place.first + place.own;
#pragma unroll
    for (int slot = 0; slot < 4; ++slot) {
      states_[slot] = grad_states_[slot] = {};
      fetch(view, slot, view.step.window.length > 0 && 16 * slot < view.args.value_dim);
    }
  }

  DEVICE void take(const View& view, Fragment& s, Fragment& g, int panel, int slot) {
    turn(s, states_[slot]);
    turn(g, grad_states_[slot]);
    fetch(view, slot, 64 * (panel + 1) + 16 * slot < static_cast<int>(view.args.value_dim));
  }

 private:
  DEVICE void fetch(const View& view, int slot, bool exists) {
    const auto load = [&](const char* kept) {
      return *reinterpret_cast<const Tile::Piece*>(ptx::in_global_memory(kept) + offset_);
    };
    if (exists) {
      states_[slot] = load(view.problem.states);
      grad_states_[slot] = load(view.problem.grad_states);
    }
    offset_ += KeptPlace(view).row_bytes;
  }

  int64_t offset_;
  Tile::Piece states_[4], grad_states_[4];
};

template <class Variant>
class States<Variant, true> {
  using View = StepView<Variant>;

 public:
  DEVICE static void init(const View& view) {
    if (view.thread > 0) return;
    for (ptx::Barrier& barrier : view.shared.staged) ptx::init(barrier, 1);
    ptx::fence_async_proxy();
  }

  DEVICE static void stage(const View& view, int panel) {
    const int rows = lesser(static_cast<int>(view.args.value_dim) - 64 * panel, 64);
    if (rows <= 0 || view.warp + 1 < kWindowWarps || !ptx::elect_one()) return;
    const KeptPlace place(view);
    const int bytes = rows / 16 * place.row_bytes;
    const int64_t first = place.first + 4 * panel * place.row_bytes;
    ptx::Barrier& barrier = view.shared.staged[panel % 2];
    ptx::arrive_expecting(barrier, 2 * bytes);
    ptx::bulk_load(&staged(view, panel, 0, 0), view.problem.states + first, bytes, barrier);
    ptx::bulk_load(&staged(view, panel, 1, 0), view.problem.grad_states + first, bytes, barrier);
  }

  DEVICE void start(const View&) const {}

  DEVICE void await(const View& view, int panel) {
    ptx::wait(view.shared.staged[panel % 2], parities_ >> panel % 2 & 1);
    parities_ ^= 1 << panel % 2;
  }

  DEVICE void take(const View& view, Fragment& s, Fragment& g, int panel, int slot) const {
    const KeptPlace place(view);
    turn(s, Tile::Piece{staged(view, panel, 0, place.own + slot * place.row_bytes)});
    turn(g, Tile::Piece{staged(view, panel, 1, place.own + slot * place.row_bytes)});
  }

 private:
  DEVICE static Tile::Piece& staged(const View& view, int panel, int gradient, uint32_t offset) {
    const uint32_t first = kWindowBytes + (panel % 2 * 2 + gradient) * (kStagedBytes / 4);
    return at_offset<Tile::Piece>(view.shared.panels[0], first + offset);
  }

  uint32_t parities_ = 0;
};

}  // namespace delta::backward
