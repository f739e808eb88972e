// The online softmax of a warp's 16 rows.
#pragma once

#include "attention/scores.cuh"

namespace attention {

// What a row's softmax has come to: the sum of its weights, and their shift.
struct alignas(8) Total {
  float shift, sum;
};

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

  // Whether any row of the warp has a new weight that would dominate it.
  DEVICE bool is_dominated(const float (&top)[2]) const {
    bool dominates = false;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float headroom = ptx::minimum(ptx::maximum(rough_log2(sum[row]) - 1, 0), kMostHeadroom);
      dominates |= top[row] > shift[row] + headroom;
    }
    return ptx::ballot(dominates) != 0;
  }

  // The same for the rows' largest scores or 0, which take half the instructions to find.
  template <int kCount>
  DEVICE bool may_be_dominated(const float (&scores)[kCount], float scale) const {
    float highest[4] = {};
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      float& own = highest[i / 2 % 4];
      own = ptx::maximum_if_positive(own, scores[i], scores[i + 1]);
    }
    return is_dominated({scale * ptx::maximum(highest[0], highest[2]),
                         scale * ptx::maximum(highest[1], highest[3])});
  }

  template <int kCount>
  DEVICE bool raise(const float (&scores)[kCount], float scale, float (&factors)[2]) {
    float highest[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
    for (int i = 4; i < kCount; ++i) highest[i % 4] = ptx::maximum(highest[i % 4], scores[i]);
    const float top[] = {scale * ptx::maximum(highest[0], highest[1]),
                         scale * ptx::maximum(highest[2], highest[3])};
    if (!is_dominated(top)) return false;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const auto larger = [](float a, float b) { return ptx::maximum(a, b); };
      const float raised = larger(shift[row], over_quad(top[row], larger));
      factors[row] = ptx::exp2(shift[row] - raised);
      sum[row] *= factors[row];
      shift[row] = raised;
    }
    return true;
  }

  // Turns scores into weights. If it returns true, earlier results must be scaled by `factors`.
  // kSettled says that this is unlikely, and changes no result.
  template <bool kSettled = false, int kCount>
  DEVICE bool weigh(float (&scores)[kCount], float scale, float (&factors)[2]) {
    const bool shifted =
        (!kSettled || may_be_dominated(scores, scale)) && raise(scores, scale, factors);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      scores[i] = ptx::exp2(ptx::multiply_add(scores[i], scale, -shift[row_of(i)]));
      sum[row_of(i)] += scores[i];
    }
    return shifted;
  }

  DEVICE void close(Total (&totals)[2]) const {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      totals[row] = {shift[row], over_quad(sum[row], [](float a, float b) { return a + b; })};
    }
  }
};

}  // namespace attention
