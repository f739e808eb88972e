// Generated from tools/kernels/attention/portable/exact.cuh. Do not edit.
// The two products in fp32, which tensor cores would round, on 16 streamed rows. Each lane computes
// the sums that mma.sync would have given it, and reads its operands through L1. They come from
// functions that give a row's address, or null for zeros.
#pragma once

#include "attention/scores.cuh"

namespace attention::exact {

constexpr int kColumns = 16;

// s += the warp's rows of `left`, times the transpose of `right`.
template <class Left, class Right>
DEVICE void add_abt(float (&s)[kColumns / 2], Left left, Right right, int size) {
  const float* rows[6] = {left(lane_row(0)), left(lane_row(1))};
#pragma unroll
  for (int i = 0; i < 4; ++i) rows[2 + i] = right(i / 2 * 8 + i % 2 + lane_column());
#pragma unroll 1
  for (int step = 0; step < size / 4; ++step) {
    Float4 fours[6] = {};
#pragma unroll
    for (int i = 0; i < 6; ++i) {
      if (rows[i]) fours[i] = reinterpret_cast<const Float4*>(rows[i])[step];
    }
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) {
      const Float4 a = fours[row_of(i)], b = fours[2 + i / 4 * 2 + i % 2];
      s[i] += (a.of[0] * b.of[0] + a.of[1] * b.of[1]) + (a.of[2] * b.of[2] + a.of[3] * b.of[3]);
    }
  }
}

// sums += s times `right`.
template <int kSums, class Right>
DEVICE void add_ab(float (&sums)[kSums], const float (&s)[kColumns / 2], Right right, int size) {
#pragma unroll 1
  for (int column = 0; column < kColumns; ++column) {
    const float* values = right(column);
    if (!values) continue;
    const int last = ptx::opaque(size - 8);
    float weights[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float low = column % 2 ? s[2 * row + 1] : s[2 * row];
      const float high = column % 2 ? s[2 * row + 5] : s[2 * row + 4];
      weights[row] = ptx::shuffle(column < 8 ? low : high, lane_index() / 4 * 4 + column / 2 % 4);
    }
#pragma unroll
    for (int first = 0; first < kSums; first += 32) {
      if (column_of(first) >= size) break;
#pragma unroll
      for (int i = first; i < first + 32; i += 4) {
        const int at = lesser(column_of(i), last) + lane_column();
        const ptx::Float2 pair = *reinterpret_cast<const ptx::Float2*>(values + at);
#pragma unroll
        for (int j = 0; j < 4; ++j) sums[i + j] += weights[row_of(j)] * (j % 2 ? pair.y : pair.x);
      }
    }
  }
}

}  // namespace attention::exact
