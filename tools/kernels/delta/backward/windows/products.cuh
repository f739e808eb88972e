// The products over V. With S before the window and G after it, they are
//
//   dO S, X S and R G    for each token and channel
//   <S, G>               for each channel
//   dO R^T and X R^T     for each pair of tokens
#pragma once

#include "delta/backward/scans.cuh"
#include "delta/backward/windows/steps.cuh"

namespace delta::backward {

// A lane's sums, which become the gradients of its queries, erasers and keys. The erasers' are
// negated.
struct Gradients {
  Sums queries, erasers, keys;
  float through[2];  // <S, G>
};

template <class Element, class Args>
class Products : StepView<Args> {
  using StepView<Args>::problem, StepView<Args>::args, StepView<Args>::shared, StepView<Args>::step;

 public:
  // A warp past the last channel repeats the last block, and has its share of the pairs.
  DEVICE explicit Products(const StepView<Args>& view) : StepView<Args>(view) {
    const int block =
        lesser(step.first_channel / 16 + static_cast<int>(step.thread() / 32), key_blocks() - 1);
    const int state = step.place * static_cast<int>(args.heads) + step.head;
    const int bytes = 2 * static_cast<int>(args.value_dim) * static_cast<int>(args.key_dim);
    offset_ = int64_t{state} * bytes + (32 * block + step.lane()) * sizeof(Tile::Piece);
#pragma unroll
    for (int column = 0; column < 4; ++column) fetch(column, column);
  }

  // `visit` takes each panel while it is in shared memory.
  template <class Visit>
  DEVICE void run(Gradients& sums, Visit visit) {
    const int value_dim = args.value_dim;
#pragma unroll 1
    for (int panel = 0; 64 * panel < value_dim; ++panel) {
      ptx::wait_copies<1>();
      ptx::sync_block();
#pragma unroll
      for (int column = 0; column < 4; ++column) {
        if (column == 2 && 64 * panel + 32 == value_dim) break;
        add(sums, panel, column);
      }
      visit(panel);
      if (64 * (panel + 2) < value_dim) ptx::sync_block();
      start_panel(problem, shared, step, panel + 2);
    }
    for (int c = 0; c < 2; ++c) sums.through[c] = from_diagonal(diagonal_entry(through_ + 6 * c));
  }

  // A warp has 16 rows of one of the two matrices, and a lane those of one block.
  DEVICE void store_pairs() {
    const uint32_t lane = step.lane(), r = lane / 4, m = lane % 4;
    const uint32_t warp = step.thread() / 32, rows = warp % 4;
    Tile& tile = shared.pairs[warp / 4];
#pragma unroll
    for (int c = 0; c < 2; ++c) {
#pragma unroll
      for (int t = 0; t < kBlock && m == rows; t += 4) {
        reinterpret_cast<Float4&>(shared.diagonals[warp / 4][rows].entries[8 * c + r][t]) = {
            {pairs_.at(c, t), pairs_.at(c, t + 1), pairs_.at(c, t + 2), pairs_.at(c, t + 3)}};
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto piece = Piece<Element>::of([&](int t) { return pairs_.at(c, 8 * half + t); });
        const uint32_t below = token_piece(kBlock * rows + 8 * c + r, 2 * m + half);
        if (m < rows) at_offset<Piece<Element>>(tile, below) = piece;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const uint32_t turned = ptx::transpose_matrix(piece.words[i]);
          const uint32_t above = token_piece(kBlock * (r / 2) + r % 2, 2 * rows) + 4 * m;
          const uint32_t down = 8 * half + 2 * i;
          if (r / 2 < rows)
            at_offset<uint32_t>(tile, (above ^ (c ^ 2 * i) * 16) + down * 128) = turned;
        }
      }
    }
  }

 private:
  DEVICE int key_blocks() const { return static_cast<int>(args.key_dim) / 16; }

  // The states' rows from 16 * `rows` on, if they exist.
  DEVICE void fetch(int column, int rows) {
    if (16 * rows >= args.value_dim) return;
    const int64_t offset = offset_ + rows * key_blocks() * sizeof(KeptBlock);
    states_[column] = Piece<Element>::load(ptx::in_global_memory(problem.states) + offset);
    grad_states_[column] =
        Piece<Element>::load(ptx::in_global_memory(problem.grad_states) + offset);
  }

  // With the channels as rows: the lane's first in the upper half, and its second in the lower.
  DEVICE static void turn(Fragment& block, const Piece<Element>& kept) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const uint32_t even = kept.words[side], odd = kept.words[2 + side];
      block[2 * side] = (even & 0xffff) | odd << 16;
      block[2 * side + 1] = even >> 16 | (odd & 0xffff0000);
    }
  }

  DEVICE void add(Gradients& sums, int panel, int column) {
    const Tile* const tiles = shared.panels[panel % 2];
    const uint32_t lane = step.lane(), warp = step.thread() / 32;
    Fragment s, g, own;
    turn(s, states_[column]);
    turn(g, grad_states_[column]);
    fetch(column, 4 * (panel + 1) + column);
    const uint32_t rows = token_piece(kBlock * (warp % 4) + lane % 16, lane / 16);
    ptx::load_matrices<false>(own, (ptx::shared_address(&tiles[warp / 4]) + rows) ^ column * 32);
    const Columns columns(step.lane());
    columns.add<Element>(sums.queries, s, tiles[kGradOutput], column);
    columns.add<Element>(sums.erasers, s, tiles[kGradUpdates], column);
    const uint32_t residuals = ptx::shared_address(&tiles[kResiduals]) + columns.offset;
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      const portable::Operand b = Columns::load(residuals, column, quarter);
      portable::add_abt<Element>(&sums.keys.all[8 * quarter], g, b);
      portable::add_abt<Element>(&pairs_.all[8 * quarter], own, b);
    }
    portable::add_abt<Element>(through_, s,
                               {g[kTopLeft], g[kTopRight], g[kBottomLeft], g[kBottomRight]});
  }

  int64_t offset_;
  Piece<Element> states_[4] = {}, grad_states_[4] = {};
  Sums pairs_ = {};
  float through_[8] = {};
};

}  // namespace delta::backward
