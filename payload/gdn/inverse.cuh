// Generated from tools/kernels/gdn/inverse.cuh. Do not edit.
// T precompute: T = (I - N)^-1, with N strictly lower triangular.
//
// Blocks on the diagonal double from 2 x 2 to 16 x 16, and the rest follows by block substitution.
// Both are exact methods: power series, though cheaper, explode on repeated keys. The work is in
// fp16, where bf16 would be ten times less accurate; the entries are of order one.
#pragma once

#include "common/tile.cuh"

namespace gdn {
namespace inverse {

// This lane's elements of an 8 x 8 matrix that lie in the lower left corner of a diagonal block
// of 2 * size.
DEVICE uint32_t corner_mask(uint32_t size) {
  const uint32_t row = lane_index() / 4, column = lane_index() % 4 * 2;
  const uint32_t halves = size == 1 ? 0xffffu : ~0u;
  return row / size % 2 == 1 && column / size == row / size - 1 ? halves : 0;
}

DEVICE uint32_t identity() {
  constexpr uint32_t kOne = 0x3c00;
  const int row = lane_index() / 4;
  return row / 2 == lane_index() % 4 ? kOne << (row % 2 * 16) : 0;
}

// Two 8 x 8 matrices: one instruction multiplies both.
struct Two {
  uint32_t first, second;
};

// sum + left middle right
DEVICE Two add_product(Two sum, Two left, Two middle, Two right) {
  const Block inner = {ptx::transpose_matrix(right.first), 0, 0,
                       ptx::transpose_matrix(right.second)};
  Two inner_t{0, 0};
  ptx::mma_fp16(inner_t.first, inner_t.second, inner, middle.first, middle.second);
  const Block outer = {left.first, 0, 0, left.second};
  ptx::mma_fp16(sum.first, sum.second, outer, inner_t.first, inner_t.second);
  return sum;
}

// sum += a b, given b's transpose.
DEVICE void add_product(Block& sum, const Block& a, const Block& b_t) {
  ptx::mma_fp16(sum[kTopLeft], sum[kBottomLeft], a, b_t[kTopLeft], b_t[kTopRight]);
  ptx::mma_fp16(sum[kTopRight], sum[kBottomRight], a, b_t[kBottomLeft], b_t[kBottomRight]);
}

// The inverse of [[P, 0], [-C, Q]] has Q^-1 C P^-1 in its corner.
DEVICE void invert_diagonal(Block (&x)[4][4], const Tile& tile) {
  Block n[4];
  Two eights[4];
  auto corners = [&](int b, int size) {
    return Two{n[b][kTopLeft] & corner_mask(size), n[b][kBottomRight] & corner_mask(size)};
  };
#pragma unroll
  for (int b = 0; b < 4; ++b) load_block(n[b], tile, b, b);
#pragma unroll
  for (int b = 0; b < 4; ++b) {
    Two& own = eights[b];
    own = {corners(b, 1).first | identity(), corners(b, 1).second | identity()};
    own = add_product(own, own, corners(b, 2), own);
    own = add_product(own, own, corners(b, 4), own);
  }
#pragma unroll
  for (int b = 0; b < 4; b += 2) {
    const Two corner = add_product({0, 0}, {eights[b].second, eights[b + 1].second},
                                   {n[b][kBottomLeft], n[b + 1][kBottomLeft]},
                                   {eights[b].first, eights[b + 1].first});
    x[b][b][kBottomLeft] = corner.first;
    x[b + 1][b + 1][kBottomLeft] = corner.second;
  }
#pragma unroll
  for (int b = 0; b < 4; ++b) {
    x[b][b][kTopLeft] = eights[b].first;
    x[b][b][kBottomRight] = eights[b].second;
  }
}

// X_ij = (sum of X_im N_mj over j < m <= i) X_jj, for every i > j.
DEVICE void substitute_column(Block (&x)[4][4], const Tile& tile, int j) {
  Block sums[4] = {};
#pragma unroll
  for (int m = 1; m < 4; ++m) {
    if (m <= j) continue;
    Block n_t;
    load_block<true>(n_t, tile, m, j);
#pragma unroll
    for (int i = 1; i < 4; ++i) {
      if (i >= m) add_product(sums[i], x[i][m], n_t);
    }
  }
  const Block diagonal_t = {ptx::transpose_matrix(x[j][j][kTopLeft]), 0,
                            ptx::transpose_matrix(x[j][j][kBottomLeft]),
                            ptx::transpose_matrix(x[j][j][kBottomRight])};
#pragma unroll
  for (int i = 1; i < 4; ++i) {
    if (i > j) add_product(x[i][j], sums[i], diagonal_t);
  }
}

// With repeated keys each column of T is 1, about -beta, then far smaller entries, and what counts
// is its sum. So what bf16 drops from the second entry, alike in all columns, goes to the third,
// unless that one is too small to hide it: it may have been erased.
DEVICE void carry_rounding_down(ptx::Float2& pair) {
  const int row = lane_index() / 4;
  const bool odd = row % 2, holds_third = row / 2 == lane_index() % 4 + 1;
  const float second = odd ? pair.x : pair.y, third = odd ? pair.y : pair.x;
  const float rounded = ptx::from_bits(ptx::pack<ptx::Bf16>(0.0f, second));
  const float dropped = ptx::shuffle_up(second - rounded, 4);
  if (holds_third && 256 * dropped * dropped <= third * third) {
    pair = {odd ? pair.x : pair.x + dropped, odd ? pair.y + dropped : pair.y};
  }
}

DEVICE uint32_t from_fp16(uint32_t pair, bool, ptx::Fp16) { return pair; }

DEVICE uint32_t from_fp16(uint32_t pair, bool on_diagonal, ptx::Bf16) {
  ptx::Float2 wide = ptx::unpack<ptx::Fp16>(pair);
  if (on_diagonal) carry_rounding_down(wide);
  return ptx::pack<ptx::Bf16>(wide.x, wide.y);
}

}  // namespace inverse

// One warp replaces N, in fp16, by T as Element. What lies on or above the diagonal is ignored,
// and blocks above it are not touched.
template <class Element>
DEVICE void invert_in_place(Tile& tile) {
  Block x[4][4] = {};
  inverse::invert_diagonal(x, tile);
#pragma unroll
  for (int j = 3; j >= 0; --j) {
    if (j < 3) inverse::substitute_column(x, tile, j);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < j) continue;
      Block t;
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        const bool on_diagonal = i == j && (quarter == kTopLeft || quarter == kBottomRight);
        t[quarter] = inverse::from_fp16(x[i][j][quarter], on_diagonal, Element{});
      }
      if (i == j) t[kTopRight] = 0;
      store_block(t, tile, i, j);
    }
  }
}

}  // namespace gdn
