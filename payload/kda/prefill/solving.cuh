// Generated from tools/kernels/kda/prefill/solving.cuh. Do not edit.
// A step's matrices P and T, from its Gram products.
#pragma once

#include "kda/prefill/operands.cuh"

namespace kda {

// Under strong decay the diagonal is most of an output, so its operands were not rounded again.
template <Job kJob>
DEVICE void store_p(Matrices& matrices, const Grams& grams) {
  const uint32_t lane = ptx::opaque(lane_index());
  const int ahead = lane / 4 - lane % 4 * 2;
  uint32_t diagonal[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float own = sum_over_lanes<4>(grams.undecayed[half]);
    auto entry = [&](int i) {
      return ahead > i ? grams.diagonal[half][2 + i] : ahead == i ? own : 0.0f;
    };
    diagonal[half] = ptx::pack<Element>(entry(0), entry(1));
  }
  const uint32_t corner = HalfStep::pack(grams.corner + 2);
  if constexpr (kJob == Job::kReverse) {
    const auto turned = ptx::transpose_matrix;
    matrices.solved.p[lane] = {{turned(diagonal[0]), turned(corner), 0, turned(diagonal[1])}};
  } else {
    matrices.solved.p[lane] = {{diagonal[0], 0, corner, diagonal[1]}};
  }
}

using System = Float4[kStep][4];

// T = (I + diag(beta) erased)^-1 diag(beta), by substitution in fp32. A lane takes column lane %
// 16, and has that token's `beta`.
//
// The scans apply their last beta themselves. The replay gets (I + erased diag(beta))^-1, and the
// reverse scan the transpose of (I + diag(beta) erased)^-1.
template <Job kJob>
DEVICE void store_t(Matrices& matrices, System& system, const Grams& grams, float beta) {
  const uint32_t lane = ptx::opaque(lane_index()), column = lane % kStep;
  auto put = [&](const GramQuarter& erased, int half, int side) {
    constexpr bool kByColumn = kJob == Job::kReplay;
    const uint32_t token = kByColumn ? 8 * side + lane % 4 * 2 : 8 * half + lane / 4;
    const float factor = -ptx::shuffle(beta, token);
    const float next = kByColumn ? -ptx::shuffle(beta, token + 1) : factor;
    reinterpret_cast<ptx::Float2*>(system[8 * half + lane / 4])[4 * side + lane % 4] = {
        factor * erased[0], next * erased[1]};
  };
  put(grams.diagonal[0], 0, 0);
  put(grams.corner, 1, 0);
  put(grams.diagonal[1], 1, 1);
  ptx::sync_warp();
  float x[kStep];
#pragma unroll
  for (int row = 0; row < kStep; ++row) {
    x[row] = row == column ? (kJob == Job::kPrefill ? beta : 1.0f) * kRoundsToTf32 : 0.0f;
#pragma unroll
    for (int first = 0; first < row; first += 4) {
      const Float4 factors = system[row][first / 4];
#pragma unroll
      for (int m = first; m < first + 4; ++m) {
        if (m < row) x[row] += factors.of[m % 4] * x[m];
      }
    }
  }
  // Each eight lanes store a quarter. The second eight hold the zeros above the diagonal.
  const uint32_t quarter = lane < 8 ? 0 : lane / 8 - 1;
#pragma unroll
  for (int row = 0; row < 8; ++row) {
    auto& entries = matrices.solved.t[quarter];
    float& entry = kJob == Job::kReverse ? entries[lane % 8][row] : entries[row][lane % 8];
    if (lane / 8 != 1) entry = lane < 8 ? x[row] : x[8 + row];
  }
  if (kJob != Job::kPrefill && lane < kStep) matrices.betas[lane] = beta;
}

}  // namespace kda
