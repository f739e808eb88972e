// T precompute: T = (I - A)^-1, with A strictly lower triangular.
//
// The 8 x 8 blocks on the diagonal come from substitution, pairs of them merge, and the rest
// follows by block substitution. These are exact methods: power series, though cheaper, explode on
// repeated keys. The work is in fp16, where bf16 would be ten times less accurate; the entries are
// of order one.
//
// On Hopper an mma.sync runs only while no wgmma is queued. So they all stand close together, and
// whatever can be done without them comes before the first or after the last.
#pragma once

#include "common/tile.cuh"

namespace delta {
namespace inverse {

// Each lane takes two columns of one block, and the result replaces the block.
DEVICE void invert_eights(Tile& tile) {
  constexpr uint32_t kOne = 0x3c00;
  const uint32_t lane = ptx::opaque(lane_index()), pair = lane % 4;
  const uint32_t block = lane / 4 * (8 * 128 + 16);
  uint32_t x[8];
#pragma unroll
  for (int row = 0; row < 8; ++row) {
    const Tile::Piece a = tile.below<Tile::Piece>(block, row);
    x[row] = pair == row / 2 ? kOne << (row % 2 * 16) : 0;
#pragma unroll
    for (int m = 0; m < row; ++m) {
      x[row] = m % 2 ? ptx::add_multiple_fp16<1>(x[row], x[m], a.pairs[m / 2])
                     : ptx::add_multiple_fp16<0>(x[row], x[m], a.pairs[m / 2]);
    }
  }
  ptx::sync_warp();
#pragma unroll
  for (int row = 0; row < 8; ++row) tile.below<uint32_t>(block + 4 * pair, row) = x[row];
  ptx::sync_warp();
}

// Two diagonal blocks at once. The inverse of [[P, 0], [-C, Q]] has Q^-1 C P^-1 in its corner.
DEVICE void merge_eights(Fragment& a, Fragment& b) {
  const Fragment inner = {ptx::transpose_matrix(a[kTopLeft]), 0, 0,
                       ptx::transpose_matrix(b[kTopLeft])};
  uint32_t a_inner_t = 0, b_inner_t = 0;
  ptx::mma_fp16(a_inner_t, b_inner_t, inner, a[kBottomLeft], b[kBottomLeft]);
  const Fragment outer = {a[kBottomRight], 0, 0, b[kBottomRight]};
  a[kBottomLeft] = b[kBottomLeft] = a[kTopRight] = b[kTopRight] = 0;
  ptx::mma_fp16(a[kBottomLeft], b[kBottomLeft], outer, a_inner_t, b_inner_t);
}

// sum += a b
DEVICE void add_product(Fragment& sum, const Fragment& a, const RightFragment& b) {
  ptx::mma_fp16(sum[kTopLeft], sum[kBottomLeft], a, b.quarters[kTopLeft], b.quarters[kBottomLeft]);
  ptx::mma_fp16(sum[kTopRight], sum[kBottomRight], a, b.quarters[kTopRight],
                b.quarters[kBottomRight]);
}

// X_ij = (sum of X_im A_mj over j < m <= i) X_jj, one diagonal of blocks after another. A sum
// gathers where its result will be.
DEVICE void substitute_blocks(Fragment (&x)[4][4], const Tile& tile) {
  RightFragment a[4][3], diagonal[3];
#pragma unroll
  for (int distance = 0; distance < 3; ++distance) {
#pragma unroll
    for (int i = 3; i > distance; --i) {
#pragma unroll
      for (int m = i - distance, j = m - 1; j >= 0; --j) {
        if (distance == 0) a[m][j].load(tile, m, j);
        add_product(x[i][j], x[i][m], a[m][j]);
      }
    }
#pragma unroll
    for (int j = 2 - distance; j >= 0; --j) {
      if (distance == 0) {
        diagonal[j] = {{ptx::transpose_matrix(x[j][j][kTopLeft]),
                        ptx::transpose_matrix(x[j][j][kBottomLeft]), 0,
                        ptx::transpose_matrix(x[j][j][kBottomRight])}};
      }
      Fragment result = {};
      add_product(result, x[j + distance + 1][j], diagonal[j]);
      for (int quarter = 0; quarter < 4; ++quarter) {
        x[j + distance + 1][j][quarter] = result[quarter];
      }
    }
  }
}

// With repeated keys each column of T is 1, about -beta, then far smaller entries, and what counts
// is its sum. So what bf16 drops from the second entry, alike in all columns, goes to the third,
// unless that one is too small to hide it: it may have been erased. Each lane mends two columns.
struct ThirdEntries {
  uint32_t pair;

  DEVICE static float carry(float second, float third) {
    const float dropped = second - ptx::from_bits(ptx::pack<ptx::Bf16>(0.0f, second));
    return 256 * dropped * dropped <= third * third ? third + dropped : third;
  }

  // The lane's columns, `below` rows under the diagonal of the first.
  DEVICE static uint32_t& entries(Tile& tile, uint32_t lane, int below) {
    return tile.below<uint32_t>(4 * lane, (2 * lane + below) % 64);
  }

  // The tile holds T inside the diagonal blocks of 8, and A below them.
  DEVICE void compute(Tile& tile) {
    const uint32_t lane = ptx::opaque(lane_index());
    const float one = ptx::unpack<ptx::Fp16>(entries(tile, lane, 1)).x;
    const ptx::Float2 two = ptx::unpack<ptx::Fp16>(entries(tile, lane, 2));
    const float three = ptx::unpack<ptx::Fp16>(entries(tile, lane, 3)).y;
    const float next_one = ptx::shuffle(one, (lane + 1) % 32);
    const float link = lane % 4 == 3 ? two.y : 0.0f;
    pair = ptx::pack<ptx::Bf16>(carry(one, two.x + link * one),
                                carry(two.y, three + link * next_one));
    ptx::sync_warp();
  }

  DEVICE void store(Tile& t) const {
    const uint32_t lane = ptx::opaque(lane_index());
    ptx::sync_warp();
    if (lane == 31) return;
    reinterpret_cast<uint16_t*>(&entries(t, lane, 2))[0] = pair;
    reinterpret_cast<uint16_t*>(&entries(t, lane, 3))[1] = pair >> 16;
  }
};

}  // namespace inverse

// One warp replaces A, in fp16, by T as Element. What lies on or above the diagonal is ignored,
// and blocks above it are not written.
template <class Element>
DEVICE void invert_in_place(Tile& tile) {
  constexpr bool kBf16 = is_bf16(Element{});
  inverse::invert_eights(tile);

  Fragment x[4][4] = {};
#pragma unroll
  for (int b = 0; b < 4; ++b) load_fragment(x[b][b], tile, b, b);
  inverse::merge_eights(x[3][3], x[2][2]);
  inverse::merge_eights(x[1][1], x[0][0]);
  inverse::substitute_blocks(x, tile);

  inverse::ThirdEntries thirds;
  if constexpr (kBf16) thirds.compute(tile);
#pragma unroll
  for (int distance = 0; distance < 4; ++distance) {
#pragma unroll
    for (int j = 0; j + distance < 4; ++j) {
      Fragment& t = x[j + distance][j];
#pragma unroll
      for (int quarter = 0; quarter < 4 && kBf16; ++quarter) {
        if (distance == 0 && quarter == kTopRight) continue;
        const ptx::Float2 wide = ptx::unpack<ptx::Fp16>(t[quarter]);
        t[quarter] = ptx::pack<ptx::Bf16>(wide.x, wide.y);
      }
      store_fragment(t, tile, j + distance, j);
    }
  }
  if constexpr (kBf16) thirds.store(tile);
}

}  // namespace delta
