// Generated from tools/kernels/delta/backward/windows/products.cuh. Do not edit.
// The products over V. With S before the window and G after it, they are
//
//   dO S, X S and R G    for each token and channel
//   <S, G>               for each channel
//   dO R^T and X R^T     for each pair of tokens
#pragma once

#include "delta/backward/scans.cuh"
#include "delta/backward/windows/pairs.cuh"
#include "delta/backward/windows/steps.cuh"

namespace delta::backward {

// A lane's sums, which become the gradients of its queries, erasers and keys. The erasers' are
// negated.
struct Gradients {
  Patch queries[kBlocks], erasers[kBlocks], keys[kBlocks];
  float through[2];  // <S, G> in one of the four lanes that have these channels, and 0 in the rest
};

// The next 64 rows of S and G, for a warp's channels. They come straight from global memory.
template <class Variant>
class States {
  using View = StepView<Variant>;
  using Eight = Piece<typename Variant::Element>;

 public:
  DEVICE static void prefetch(const View& view) {
    const int64_t first = first_byte(view);
#pragma unroll 1
    for (int at = kLine * view.thread; at < bytes(view); at += kLine * kWindowThreads) {
      ptx::prefetch_element(view.problem.states + first + at);
      ptx::prefetch_element(view.problem.grad_states + first + at);
    }
  }

  // A warp past the last channel repeats the last block, and has its share of the pairs.
  DEVICE void start(const View& view) {
    const int block =
        lesser(view.first_channel() / 16 + static_cast<int>(view.warp), key_blocks(view) - 1);
    offset_ = first_byte(view) + (32 * block + view.lane()) * sizeof(Eight);
#pragma unroll
    for (int slot = 0; slot < 4; ++slot) {
      states_[slot] = grad_states_[slot] = {};
      fetch(view, slot, view.step.window.length > 0 && 16 * slot < view.args.value_dim);
    }
  }

  // Gives the states' 16 rows from 16 * (4 * panel + slot) on as left operands.
  DEVICE void take(const View& view, Fragment& s, Fragment& g, int panel, int slot) {
    turn(s, states_[slot]);
    turn(g, grad_states_[slot]);
    fetch(view, slot, 64 * (panel + 1) + 16 * slot < static_cast<int>(view.args.value_dim));
  }

 private:
  DEVICE static int key_blocks(const View& view) {
    return static_cast<int>(view.args.key_dim) / 16;
  }
  DEVICE static int bytes(const View& view) {
    return 2 * static_cast<int>(view.args.value_dim) * static_cast<int>(view.args.key_dim);
  }
  DEVICE static int64_t first_byte(const View& view) {
    const int state = view.step.window.place * static_cast<int>(view.args.heads) + view.step.head;
    return int64_t{state} * bytes(view);
  }

  DEVICE void fetch(const View& view, int slot, bool exists) {
    if (exists) {
      states_[slot] = Eight::load(ptx::in_global_memory(view.problem.states) + offset_);
      grad_states_[slot] = Eight::load(ptx::in_global_memory(view.problem.grad_states) + offset_);
    }
    offset_ += key_blocks(view) * int{sizeof(KeptBlock)};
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
  Eight states_[4], grad_states_[4];
};

// `visit` takes each panel while it is in shared memory. The first two panels are on their way, and
// after them the rows of q and k. In the end all of the thread's copies have arrived.
template <class Variant, class Visit>
DEVICE void multiply_values(const StepView<Variant>& view, States<Variant>& states, Gradients& sums,
                            PairRow& pairs, Visit visit) {
  using Element = typename Variant::Element;
  const int value_dim = view.args.value_dim;
  float through[8] = {};
#pragma unroll 1
  for (int panel = 0; panel == 0 || 64 * panel < value_dim; ++panel) {
    if (panel < 2) ptx::wait_copies<2>();
    else ptx::wait_copies<1>();
    ptx::sync_block();
    const Tile* const tiles = view.shared.panels[panel % 2];
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      if (column == 2 && 64 * panel + 32 == value_dim) break;
      Fragment s, g, own;
      states.take(view, s, g, panel, column);
      load_block<true>(own, tiles[pairs.side], view.lane(), pairs.row, column);
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        portable::Operand b[kValueKinds];
#pragma unroll
        for (int kind = 0; kind < kValueKinds; ++kind) {
          load_block<false>(b[kind].quarters, tiles[kind], view.lane(), block, column);
        }
        portable::add_abt<Element>(sums.queries[block].all, s, b[kGradOutput]);
        portable::add_abt<Element>(sums.erasers[block].all, s, b[kGradUpdates]);
        portable::add_abt<Element>(sums.keys[block].all, g, b[kResiduals]);
        if (block == 0 || block <= pairs.row)
          portable::add_abt<Element>(pairs.blocks[block].all, own, b[kResiduals]);
      }
      portable::add_abt<Element>(through, s,
                                 {g[kTopLeft], g[kTopRight], g[kBottomLeft], g[kBottomRight]});
    }
    visit(panel);
    if (64 * (panel + 2) < value_dim) ptx::sync_block();
    start_panels<1>(view, panel + 2);
  }
  ptx::wait_copies<0>();
  const bool on_diagonal = view.lane() / 8 == view.quarter();
  for (int c = 0; c < 2; ++c) sums.through[c] = on_diagonal ? diagonal_entry(through + 6 * c) : 0;
}

}  // namespace delta::backward
