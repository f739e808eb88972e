// Generated from tools/kernels/delta/backward/windows/products.cuh. Do not edit.
// The products over V. With S before the window and G after it, they are
//
//   dO S, X S and R G    for each token and channel
//   <S, G>               for each channel
//   dO R^T and X R^T     for each pair of tokens
#pragma once

#include "delta/backward/windows/pairs.cuh"
#include "delta/backward/windows/states.cuh"
#include "delta/backward/windows/steps.cuh"

namespace delta::backward {

// A lane's sums, which become the gradients of its queries, erasers and keys. The erasers' are
// negated.
struct Gradients {
  Patch queries[kBlocks], erasers[kBlocks], keys[kBlocks];
  float through[2];  // <S, G> in one of the four lanes that have these channels, and 0 in the rest
};

// `visit` takes each panel, and the work on it, which it must call. The first two panels are on
// their way, and after them the rows of q and k. In the end all of the thread's copies have
// arrived.
template <class Variant, class Visit>
DEVICE void multiply_values(const StepView<Variant>& view, States<Variant>& states, Gradients& sums,
                            PairRow& pairs, Visit visit) {
  using Element = typename Variant::Element;
  const int value_dim = view.args.value_dim;
  const Blocks rows = Blocks::as_left(view.lane(), pairs.row);
  const Blocks columns = Blocks::as_right(view.lane());
  float through[8] = {};
#pragma unroll 1
  for (int panel = 0; panel == 0 || 64 * panel < value_dim; ++panel) {
    states.await(view, panel);
    if (panel < 2) ptx::wait_copies<2>();
    else ptx::wait_copies<1>();
    ptx::sync_block();
    const Tile* const tiles = view.shared.panels[panel % 2];
    visit(panel, [&] {
#pragma unroll
      for (int column = 0; column < 4; ++column) {
        if (column == 2 && 64 * panel + 32 == value_dim) break;
        Fragment s, g, own;
        states.take(view, s, g, panel, column);
        rows.load(own, tiles[pairs.side], 0, column);
#pragma unroll
        for (int block = 0; block < kBlocks; ++block) {
          portable::Operand b[kValueKinds];
#pragma unroll
          for (int kind = 0; kind < kValueKinds; ++kind) {
            columns.load(b[kind].quarters, tiles[kind], block, column);
          }
          portable::add_abt<Element>(sums.queries[block].all, s, b[kGradOutput]);
          portable::add_abt<Element>(sums.erasers[block].all, s, b[kGradUpdates]);
          portable::add_abt<Element>(sums.keys[block].all, g, b[kResiduals]);
          if (pairs.has(block))
            portable::add_abt<Element>(pairs.blocks[block].all, own, b[kResiduals]);
        }
        portable::add_abt<Element>(through, s,
                                   {g[kTopLeft], g[kTopRight], g[kBottomLeft], g[kBottomRight]});
      }
    });
    if (64 * (panel + 2) < value_dim) ptx::sync_block();
    start_panels<1>(view, panel + 2);
    states.stage(view, panel + 2);
  }
  ptx::wait_copies<0>();
  const bool on_diagonal = view.lane() / 8 == view.quarter();
  for (int c = 0; c < 2; ++c) sums.through[c] = on_diagonal ? diagonal_entry(through + 6 * c) : 0;
}

}  // namespace delta::backward
