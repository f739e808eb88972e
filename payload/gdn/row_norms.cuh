// Generated from tools/kernels/gdn/row_norms.cuh. Do not edit.
// The reciprocal L2 norms of a warp's 16 rows of q or k. Each lane gets those of its two rows.
#pragma once

#include "common/tile.cuh"

namespace gdn {

using RowFactors = float[2];

DEVICE float reciprocal_norm(float sum_of_squares) { return ptx::rsqrt(sum_of_squares + 1e-6f); }

template <class Element>
struct RowStrip {
  Block blocks[8];

  DEVICE void load(const Tile (&tiles)[2], int warp) {
#pragma unroll
    for (int i = 0; i < 8; ++i) load_block(blocks[i], tiles[i / 4], warp, i % 4);
  }

  DEVICE float own_squares(int lower, ptx::Fp16) const {
    float sums[2] = {};
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const ptx::Float2 value = ptx::unpack<ptx::Fp16>(blocks[i / 2][i % 2 * 2 + lower]);
      sums[0] += value.x * value.x;
      sums[1] += value.y * value.y;
    }
    return sums[0] + sums[1];
  }

  // bf16 has the range for squares, so they are summed by fours without unpacking. A row has 32
  // such sums, whose roundings average to far less than rounding the normalised row would cost.
  DEVICE float own_squares(int lower, ptx::Bf16) const {
    float sums[4];
#pragma unroll
    for (int four = 0; four < 4; ++four) {
      uint32_t packed = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        packed = ptx::add_squares_bf16(packed, blocks[2 * four + i / 2][i % 2 * 2 + lower]);
      }
      const ptx::Float2 pair = ptx::unpack<ptx::Bf16>(packed);
      sums[four] = pair.x + pair.y;
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

  DEVICE void measure(RowFactors& factors) const {
    const uint32_t lane = ptx::opaque(lane_index());
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      float sum = own_squares(lower, Element{});
      sum += ptx::shuffle(sum, lane ^ 1);
      sum += ptx::shuffle(sum, lane ^ 2);
      factors[lower] = reciprocal_norm(sum);
    }
  }
};

// Brings the rows' norms near 1, by powers of two so that nothing is rounded. `factors` gets what
// is left to do.
template <class Element>
DEVICE void rescale_rows(RowFactors& factors, Tile (&tiles)[2], int warp) {
  RowStrip<Element> strip;
  strip.load(tiles, warp);
  strip.measure(factors);
  RowFactors powers;
  for (int lower = 0; lower < 2; ++lower) {
    powers[lower] = ptx::from_bits(ptx::to_bits(factors[lower]) & 0x7f800000);
    factors[lower] *= ptx::reciprocal(powers[lower]);
  }
#pragma unroll 1
  for (int column = 0; column < 8; ++column) {
    Block block;
    load_block(block, tiles[column / 4], warp, column % 4);
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      const ptx::Float2 value = ptx::unpack<Element>(block[quarter]);
      const float power = powers[quarter % 2];
      block[quarter] = ptx::pack<Element>(value.x * power, value.y * power);
    }
    store_block(block, tiles[column / 4], warp, column % 4);
  }
}

// From the diagonal of the rows' Gram matrix, which the warp holds in accumulators.
DEVICE void norms_from_gram(RowFactors& factors, const float (&gram)[32], int warp) {
  const uint32_t upper_row = ptx::opaque(lane_index()) / 4;
#pragma unroll
  for (int lower = 0; lower < 2; ++lower) {
    float pair[2] = {};
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      if (column != warp) continue;
      pair[0] = gram[8 * column + 6 * lower];
      pair[1] = gram[8 * column + 6 * lower + 1];
    }
    const float own = upper_row % 2 ? pair[1] : pair[0];
    factors[lower] = reciprocal_norm(ptx::shuffle(own, 4 * upper_row + upper_row / 2));
  }
}

}  // namespace gdn
