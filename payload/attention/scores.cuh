// Generated from tools/kernels/attention/scores.cuh. Do not edit.
// A warp's 16 rows of scores or sums, in the layout of tensor-core accumulators.
//
// A lane holds two rows, lane / 4 and eight below it, and of every eight columns the two from
// 2 * (lane % 4). The four lanes that share rows are a quad.
#pragma once

#include "common/access.cuh"

namespace attention {

DEVICE constexpr int row_of(int sum) { return sum / 2 % 2; }
DEVICE constexpr int column_of(int sum) { return sum / 4 * 8 + sum % 2; }
DEVICE int lane_row(int row) { return lane_index() / 4 + 8 * row; }
DEVICE int lane_column() { return lane_index() % 4 * 2; }

DEVICE float minus_infinity() { return ptx::from_bits(0xff800000); }

template <class Combine>
DEVICE float over_quad(float value, Combine combine) {
  value = combine(value, ptx::shuffle(value, lane_index() ^ 1));
  return combine(value, ptx::shuffle(value, lane_index() ^ 2));
}

template <int kCount>
DEVICE void scale_rows(float (&sums)[kCount], const float (&factors)[2]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) sums[i] *= factors[row_of(i)];
}

// Row r keeps its scores from column first + r to below end + r, but none from `columns` on. Rows
// from `rows` on keep none.
template <int kCount>
DEVICE void mask(float (&scores)[kCount], int first, int end, int columns, int rows = 16) {
  if (first <= -15 && lesser(end, columns) >= 2 * kCount && rows >= 16) return;
  // A lane's scores in a row are numbered, and have a bit each: one instruction tests seven.
  constexpr int kBits = 28;
  const auto scores_before = [](int column) {
    const uint32_t own = greater(column - lane_column(), 0);
    return static_cast<int>(own / 8 * 2 + lesser(own % 8, 2u));
  };
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const int r = lane_row(row), low = scores_before(first + r);
    const int high = rows >= 16 || r < rows ? scores_before(lesser(end + r, columns)) : 0;
#pragma unroll
    for (int word = 0; word < kCount / 2; word += kBits) {
      const auto from = [&](int score) { return ~0u << lesser(greater(score - word, 0), kBits); };
      const uint32_t kept = ptx::opaque(from(low) & ~from(high));
#pragma unroll
      for (int j = word; j < word + kBits && j < kCount / 2; ++j) {
        if (!(kept & 1u << (j - word))) scores[j / 2 * 4 + 2 * row + j % 2] = minus_infinity();
      }
    }
  }
}

}  // namespace attention
