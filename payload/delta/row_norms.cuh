// Generated from tools/kernels/delta/row_norms.cuh. Do not edit.
// The reciprocal L2 norms of a warp's 16 rows of q or k. Each lane gets those of its two rows.
#pragma once

#include "common/tile.cuh"
#include "delta/gate_math.cuh"

namespace delta {

using RowFactors = float[2];

// This lane's share of a row's squares in one tile.
DEVICE float own_squares(const Fragment (&blocks)[4], int lower, ptx::Fp16) {
  float sum = 0.0f;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const ptx::Float2 value = ptx::unpack<ptx::Fp16>(blocks[i / 2][i % 2 * 2 + lower]);
    sum += value.x * value.x;
    sum += value.y * value.y;
  }
  return sum;
}

// bf16 has the range for squares, so they are summed by eights without unpacking. A row has 16 such
// sums, whose roundings average to far less than rounding the normalised row would cost.
DEVICE float own_squares(const Fragment (&blocks)[4], int lower, ptx::Bf16) {
  uint32_t fours[2] = {};
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    fours[i / 4] = ptx::add_squares_bf16(fours[i / 4], blocks[i / 2][i % 2 * 2 + lower]);
  }
  const ptx::Float2 pair = ptx::unpack<ptx::Bf16>(ptx::add_bf16(fours[0], fours[1]));
  return pair.x + pair.y;
}

// The same for both rows. The first tile's replace `sums`, and the second's are added.
template <class Element>
DEVICE void sum_squares(RowFactors& sums, const Fragment (&blocks)[4], bool first) {
  for (int lower = 0; lower < 2; ++lower) {
    const float squares = own_squares(blocks, lower, Element{});
    sums[lower] = first ? squares : sums[lower] + squares;
  }
}

// Replaces sum_squares' result.
DEVICE void norms_from_squares(RowFactors& factors) {
  const uint32_t lane = ptx::opaque(lane_index());
  for (float& factor : factors) {
    factor += ptx::shuffle(factor, lane ^ 1);
    factor = reciprocal_norm(factor + ptx::shuffle(factor, lane ^ 2));
  }
}

template <class Element>
DEVICE void find_norms(RowFactors& factors, const Tile (&tiles)[2], int warp) {
  const Strip strip(tiles, warp);
#pragma unroll
  for (int tile = 0; tile < 2; ++tile) {
    Fragment blocks[4];
    for (int i = 0; i < 4; ++i) strip.load(blocks[i], 4 * tile + i);
    sum_squares<Element>(factors, blocks, tile == 0);
  }
  norms_from_squares(factors);
}

// Brings the rows' norms near 1, by powers of two so that nothing is rounded. Of find_norms'
// factors, it leaves what remains to do.
template <class Element>
DEVICE void rescale_rows(RowFactors& factors, Tile (&tiles)[2], int warp) {
  RowFactors powers;
  for (int lower = 0; lower < 2; ++lower) {
    powers[lower] = ptx::from_bits(ptx::to_bits(factors[lower]) & 0x7f800000);
    factors[lower] *= ptx::reciprocal(powers[lower]);
  }
#pragma unroll 1
  for (int column = 0; column < 8; ++column) {
    Fragment block;
    load_fragment(block, tiles[column / 4], warp, column % 4);
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      const ptx::Float2 value = ptx::unpack<Element>(block[quarter]);
      const float power = powers[quarter % 2];
      block[quarter] = ptx::pack<Element>(value.x * power, value.y * power);
    }
    store_fragment(block, tiles[column / 4], warp, column % 4);
  }
}

// From the diagonal of the rows' Gram matrix, which is in block `own_column` of the accumulators.
template <int kCount>
DEVICE void norms_from_gram(RowFactors& factors, const float (&gram)[kCount], int own_column) {
#pragma unroll
  for (int lower = 0; lower < 2; ++lower) {
    float pair[2] = {};
#pragma unroll
    for (int column = 0; column < kCount / 8; ++column) {
      if (column != own_column) continue;
      pair[0] = gram[8 * column + 6 * lower];
      pair[1] = gram[8 * column + 6 * lower + 1];
    }
    factors[lower] = reciprocal_norm(from_diagonal(diagonal_entry(pair)));
  }
}

}  // namespace delta
