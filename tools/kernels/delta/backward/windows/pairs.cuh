// The two matrices of pairs of tokens: dO R^T for the queries, and X R^T for the erasers.
//
// A row is the token that reads the state, and a column an earlier one whose key wrote it. Only the
// blocks on and below the diagonal exist.
#pragma once

#include "delta/backward/windows/shared.cuh"

namespace delta::backward {

DEVICE int pair_block(int row, int column) { return row * (row + 1) / 2 + column; }

// A warp's row of blocks of one matrix. In a patch, c counts the lane's two rows.
struct PairRow {
  Side side;
  int row;
  uint32_t lane;
  Patch blocks[kBlocks];
  bool has_[kBlocks];

  // Warps w and w + 4 share tensor cores, so they have five blocks between them.
  DEVICE PairRow(uint32_t warp, uint32_t lane)
      : side(Side(warp / 4)), row(warp < 4 ? warp : 7 - warp), lane(lane), blocks{} {
    for (int column = 1; column < kBlocks; ++column) has_[column] = ptx::ballot(column <= row);
  }

  DEVICE bool has(int column) const { return column == 0 || has_[column]; }

  DEVICE uint32_t token(int c) const { return token_in_row(kBlock * row + 8 * c + lane / 4); }

  // Moves the diagonal to shared memory, and leaves what lies below it.
  DEVICE void split(Storage& shared) {
    const int ahead = token_in_row(lane / 4) - lane % 4 * 4;
#pragma unroll
    for (int column = 0; column < kBlocks; ++column) {
      // Given column == row, the compiler may index by the row, in local memory.
      if (!has(column) || (column + 1 < kBlocks && has(column + 1))) continue;
      Patch& block = blocks[column];
#pragma unroll
      for (int c = 0; c < 2 && lane / 8 == lane % 4; ++c) {
        of_token(shared.diagonals[side], token(c)) = diagonal_entry(block.all + 6 * c);
      }
      block = Patch::of([&](int c, int n) { return n - 2 * c < ahead ? block.at(c, n) : 0.0f; });
    }
  }

  // Each quarter has 128 bytes, in the order of an Operand.
  template <class Element>
  DEVICE void store(Storage& shared, int column, const Patch& block) const {
    Rounded<Element> rounded;
    rounded.take(block);
    uint32_t* const words = shared.pairs[side][pair_block(row, column)] + lane;
#pragma unroll
    for (int i = 0; i < 4; ++i) words[32 * (i % 2 * 2 + i / 2)] = rounded.quarters[i];
  }
};

// A stored block as the right operand. The sums are those of its rows' tokens, or with kToKeys of
// its columns'.
template <bool kToKeys>
DEVICE portable::Operand load_pairs(const Storage& shared, uint32_t lane, Side side, int row,
                                    int column) {
  const uint32_t own = kToKeys ? lane % 8 + lane / 16 * 8 + lane / 8 % 2 * 16 : lane;
  portable::Operand b;
  ptx::load_matrices<kToKeys>(
      b.quarters, ptx::shared_address(shared.pairs[side][pair_block(row, column)]) + 16 * own);
  return b;
}

// One stored pair of the lane's own tokens t and j of a block.
template <class Variant>
DEVICE float own_pair(const StepView<Variant>& view, Side side, int block, int t, int j) {
  const uint32_t* const words =
      view.shared.pairs[side][pair_block(block, block)] + 9 * view.quarter();
  return Piece<typename Variant::Element, 4>{words[t / 2 * 64 + j / 2 * 32 + t % 2 * 4]}[j % 2];
}

}  // namespace delta::backward
