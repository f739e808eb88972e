// A block's fp32 sums of dQ, dK and dV, over the heads that share q, k or v. Through the first two
// the lanes' patches also reach the threads that have their rows.
#pragma once

#include "delta/backward/windows/shared.cuh"

namespace delta::backward {

// Row `row` of dQ or dK. Side 2 is where dV starts.
template <class Variant>
DEVICE float* sums_row(const StepView<Variant>& view, int side, uint32_t row) {
  const auto& problem = view.problem;
  float* const first = problem.sums ? problem.sums + ptx::block_index() * problem.sums_size
                                    : reinterpret_cast<float*>(&view.shared + 1);
  return first + (side * kChunk + row) * view.kSumsRow;
}

// `own` is by the scaled rows. The sums are by the rows as given, as if their norms were constants.
template <class Variant>
DEVICE void add_to_sums(const StepView<Variant>& view, Side side, int block, const Patch& own) {
  float* const first = sums_row(view, 0, 2 * view.quarter()) + view.own_channel();
  const Float4 factors = view.in_block(view.shared.factors[side], block);
  const auto pair = [&](int n) -> ptx::Float2& {
    const int row = side * kChunk + kBlock * block + n / 2 * 8 + n % 2;
    return reinterpret_cast<ptx::Float2&>(first[row * view.kSumsRow]);
  };
  Patch sums = Patch::of([&](int c, int n) { return factors.of[n] * own.at(c, n); });
  if (ptx::ballot(view.step.follows_sharer(view.sharers(side)))) {
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const ptx::Float2 before = pair(n);
      sums.at(0, n) += before.x, sums.at(1, n) += before.y;
    }
  }
#pragma unroll
  for (int n = 0; n < 4; ++n) pair(n) = {sums.at(0, n), sums.at(1, n)};
}

struct EightSums {
  Float4 halves[2];

  DEVICE float& operator[](int i) { return halves[i / 4].of[i % 4]; }
};

}  // namespace delta::backward
