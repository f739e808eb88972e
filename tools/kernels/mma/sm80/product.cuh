// Products of 16 x 16 blocks by mma.sync. A block's sums are eight consecutive accumulators.
#pragma once

#include "common/tile.cuh"

namespace portable {

// Head sizes are known at run time, in groups of two blocks. Loops over them are unrolled to the
// most that a variant takes, and skip the groups past the end.
constexpr int kGroup = 32;

// A block as the right operand, which takes its quarters row by row in neighbouring registers.
struct Operand {
  uint32_t quarters[4];

  // Block (row, column) of tiles that lie side by side, or its transpose.
  template <bool kTranspose = false>
  DEVICE static Operand load(const Tile* tiles, uint32_t row, uint32_t column) {
    Operand b;
    ptx::load_matrices<kTranspose>(
        b.quarters, fragment_address<!kTranspose>(tiles[column / 4], row, column % 4));
    return b;
  }
};

// sums += a b^T
template <class Element>
DEVICE void add_abt(float* sums, const Fragment& a, const Operand& b) {
  ptx::mma<Element>(sums, a, b.quarters[0], b.quarters[1]);
  ptx::mma<Element>(sums + 4, a, b.quarters[2], b.quarters[3]);
}

// sums += a B^T, or a B, for block (row, column) of tiles that lie side by side.
template <class Element, bool kTransposed = true>
DEVICE void add_product(float* sums, const Fragment& a, const Tile* tiles, int row, int column) {
  add_abt<Element>(sums, a, Operand::load<!kTransposed>(tiles, row, column));
}

// The ten blocks on and below the diagonal of a 64 x 64 matrix, row by row.
struct Triangle {
  float sums[10][8];

  DEVICE float (&at(int row, int column))[8] { return sums[row * (row + 1) / 2 + column]; }

  // Adds the lower triangle of A B^T, where both have `blocks` blocks in a row.
  template <class Element>
  DEVICE void add_gram(const Tile* a_tiles, const Tile* b_tiles, int blocks) {
#pragma unroll 1
    for (uint32_t k = 0; k < static_cast<uint32_t>(blocks); ++k) {
      Operand b[4];
#pragma unroll
      for (int row = 0; row < 4; ++row) {
        Fragment a;
        load_fragment(a, a_tiles[k / 4], row, k % 4);
        b[row] = Operand::load(b_tiles, row, k);
#pragma unroll
        for (int column = 0; column <= row; ++column) {
          add_abt<Element>(at(row, column), a, b[column]);
        }
      }
    }
  }
};

// Calls visit(row, its sum of squares) in one lane for each of the tiles' 64 rows.
template <class Element, class Visit>
DEVICE void sum_squares(const Tile* tiles, int blocks, Visit visit) {
  float sums[4][8] = {};
#pragma unroll 2
  for (uint32_t k = 0; k < static_cast<uint32_t>(blocks); ++k) {
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      Fragment a;
      load_fragment(a, tiles[k / 4], row, k % 4);
      add_abt<Element>(sums[row], a, {a[kTopLeft], a[kTopRight], a[kBottomLeft], a[kBottomRight]});
    }
  }
  const int upper = lane_index() / 4;
  if (upper / 2 != lane_index() % 4) return;  // It holds nothing of the diagonal.
#pragma unroll
  for (int eighth = 0; eighth < 8; ++eighth) {
    const float* pair = &sums[eighth / 2][eighth % 2 * 6];
    visit(8 * eighth + upper, upper % 2 ? pair[1] : pair[0]);
  }
}

}  // namespace portable
