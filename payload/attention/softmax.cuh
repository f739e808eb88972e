// Generated from tools/kernels/attention/softmax.cuh. Do not edit.
// The online softmax of a warp's 16 rows, on scores in the layout of tensor-core accumulators.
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

// Row r of the warp keeps its first `visible` + r scores, and at most `keys`.
template <int kCount>
DEVICE void mask(float (&scores)[kCount], int visible, int keys) {
  if (lesser(visible, keys) >= 2 * kCount) return;
  const int ends[2] = {lesser(visible + lane_row(0), keys) - lane_column(),
                       lesser(visible + lane_row(1), keys) - lane_column()};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (column_of(i) >= ends[row_of(i)]) scores[i] = minus_infinity();
  }
}

// Within 0.09 of log2(x), without the unit that the exponentials keep busy. The shift lands x's
// exponent and mantissa on the integer and fraction of a float between 256 and 512.
DEVICE float rough_log2(float x) {
  return ptx::from_bits((ptx::to_bits(x) >> 8) + ptx::to_bits(256)) - (256 + 127);
}

// A weight is exp2(scale * score - shift). Any shift gives the same result, so it follows the
// maximum only when a new weight would dominate its row: such a weight then becomes exactly 1, and
// loses nothing when it is rounded. Most blocks therefore need no shuffle and no rescaling.
struct Softmax {
  // Finite, so that a row which has seen no key has weights of 0 and not NaN.
  static constexpr float kFirstShift = -3e38f;
  static constexpr float kMostHeadroom = 8;  // weights up to 256, well inside fp16

  float shift[2] = {kFirstShift, kFirstShift};
  float sum[2] = {0, 0};  // of this lane's weights

  // Turns scores into weights. If it returns true, earlier results must be scaled by `factors`.
  template <int kCount>
  DEVICE bool weigh(float (&scores)[kCount], float scale, float (&factors)[2]) {
    float highest[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int i = 4; i < kCount; ++i) highest[i % 4] = ptx::maximum(highest[i % 4], scores[i]);
    float top[2];
    bool dominates = false;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      top[row] = scale * ptx::maximum(highest[2 * row], highest[2 * row + 1]);
      const float headroom = ptx::minimum(ptx::maximum(rough_log2(sum[row]) - 1, 0), kMostHeadroom);
      dominates |= top[row] > shift[row] + headroom;
    }
    const bool shifted = ptx::ballot(dominates) != 0;
    if (shifted) {
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const auto larger = [](float a, float b) { return ptx::maximum(a, b); };
        const float raised = larger(shift[row], over_quad(top[row], larger));
        factors[row] = ptx::exp2(shift[row] - raised);
        sum[row] *= factors[row];
        shift[row] = raised;
      }
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      scores[i] = ptx::exp2(ptx::multiply_add(scores[i], scale, -shift[row_of(i)]));
      sum[row_of(i)] += scores[i];
    }
    return shifted;
  }

  DEVICE float total(int row) const {
    return over_quad(sum[row], [](float a, float b) { return a + b; });
  }
};

}  // namespace attention
