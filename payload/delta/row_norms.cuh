// Generated from tools/kernels/delta/row_norms.cuh. Do not edit.
// The reciprocal L2 norms of rows of q or k. Four neighbouring lanes share a row, and each gets its norm.
#pragma once

#include "common/tile.cuh"
#include "delta/gate_math.cuh"

namespace delta {

using RowFactors = float[2];  // of a lane's upper and lower row

// This lane's share of a row's squares.
template <int kBlocks>
DEVICE float own_squares(const Fragment (&blocks)[kBlocks], int lower, ptx::Fp16) {
  float sum = 0.0f;
#pragma unroll
  for (int i = 0; i < 2 * kBlocks; ++i) {
    const ptx::Float2 value = ptx::unpack<ptx::Fp16>(blocks[i / 2][i % 2 * 2 + lower]);
    sum += value.x * value.x;
    sum += value.y * value.y;
  }
  return sum;
}

// bf16 has the range for squares, so they are summed by eights without unpacking. A row has 16 such
// sums, whose roundings average to far less than rounding the normalised row would cost.
template <int kBlocks>
DEVICE float own_squares(const Fragment (&blocks)[kBlocks], int lower, ptx::Bf16) {
  uint32_t fours[kBlocks / 2] = {};
#pragma unroll
  for (int i = 0; i < 2 * kBlocks; ++i) {
    fours[i / 4] = ptx::add_squares_bf16(fours[i / 4], blocks[i / 2][i % 2 * 2 + lower]);
  }
  float sum = 0.0f;
#pragma unroll
  for (int i = 0; i < kBlocks / 2; i += 2) {
    const ptx::Float2 pair = ptx::unpack<ptx::Bf16>(ptx::add_bf16(fours[i], fours[i + 1]));
    sum += pair.x + pair.y;
  }
  return sum;
}

DEVICE float norm_of_row(float own_squares) {
  const uint32_t lane = ptx::opaque(lane_index());
  const float two = own_squares + ptx::shuffle(own_squares, lane ^ 1);
  return reciprocal_norm(two + ptx::shuffle(two, lane ^ 2));
}

// Of this lane's two entries in an 8 x 8 block, the one that may lie on the diagonal.
DEVICE float diagonal_entry(const float* two) {
  const float first = two[0], second = two[1];
  return ptx::opaque(lane_index()) / 4 % 2 ? second : first;
}

// From that entry of the rows' Gram matrix.
DEVICE float norm_on_diagonal(float entry) {
  const uint32_t row = ptx::opaque(lane_index()) / 4;
  return reciprocal_norm(ptx::shuffle(entry, 4 * row + row / 2));
}

// Brings the norms of a strip's rows of 128 near 1, by powers of two so that nothing is rounded.
// `factors` gets what is left to do.
template <class Element>
DEVICE void rescale_rows(RowFactors& factors, const Strip& strip) {
  RowFactors squares = {}, powers;
#pragma unroll
  for (int tile = 0; tile < 2; ++tile) {
    Fragment blocks[4];
    for (int i = 0; i < 4; ++i) strip.load(blocks[i], 4 * tile + i);
    for (int lower = 0; lower < 2; ++lower) squares[lower] += own_squares(blocks, lower, Element{});
  }
  for (int lower = 0; lower < 2; ++lower) {
    const float norm = norm_of_row(squares[lower]);
    powers[lower] = ptx::from_bits(ptx::to_bits(norm) & 0x7f800000);
    factors[lower] = norm * ptx::reciprocal(powers[lower]);
  }
#pragma unroll 1
  for (int column = 0; column < 8; ++column) {
    Fragment block;
    strip.load(block, column);
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      const ptx::Float2 value = ptx::unpack<Element>(block[quarter]);
      const float power = powers[quarter % 2];
      block[quarter] = ptx::pack<Element>(value.x * power, value.y * power);
    }
    strip.store(block, column);
  }
}

}  // namespace delta
