// A block's fp32 sums of dQ, dK and dV, over the heads that share q, k or v. Through the first two
// the lanes' patches also reach the threads that have their rows.
#pragma once

#include "delta/backward/windows/shared.cuh"

namespace delta::backward {

// Calls use(the first sum of dQ), with code of its own for each kind of memory. dK and dV follow.
template <class Variant, class Use>
DEVICE void with_sums(const StepView<Variant>& view, Use use) {
  const auto& problem = view.problem;
  if (problem.sums)
    use(ptx::in_global_memory(problem.sums) + ptx::block_index() * problem.sums_size);
  else use(reinterpret_cast<float*>(&view.shared + 1) + view.kStagesStates * kStagedBytes / 4);
}

// The patches are by the scaled rows, for blocks from the `first` on. The sums are by the rows as
// given, as if their norms were constants.
template <int kCount, class Variant>
DEVICE void add_to_sums(const StepView<Variant>& view, int first, Patch* queries, Patch* keys) {
  const auto for_each = [&](Side side, auto visit) {
#pragma unroll
    for (int i = 0; i < 4 * kCount; ++i) {
      Patch& patch = (side ? keys : queries)[i / 4];
      visit(first + i / 4, i % 4, patch.at(0, i % 4), patch.at(1, i % 4));
    }
  };
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    for_each(Side(side), [&](int block, int n, float& x, float& y) {
      const float factor = view.in_block(view.shared.factors[side], block).of[n];
      x *= factor, y *= factor;
    });
  }
  with_sums(view, [&](float* sums) {
    float* const own = sums + 2 * view.quarter() * view.kSumsRow + view.own_channel();
    const auto pair = [&](int side, int block, int n) -> ptx::Float2& {
      const int row = side * kChunk + kBlock * block + n / 2 * 8 + n % 2;
      return reinterpret_cast<ptx::Float2&>(own[row * view.kSumsRow]);
    };
    if (view.step.member > 0) {
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        if (view.sharers(Side(side)) == 1) continue;
        for_each(Side(side), [&](int block, int n, float& x, float& y) {
          const ptx::Float2 before = pair(side, block, n);
          x += before.x, y += before.y;
        });
      }
    }
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      for_each(Side(side),
               [&](int block, int n, float x, float y) { pair(side, block, n) = {x, y}; });
    }
  });
}

// Of one number from each of the four lanes that have a channel, or a row.
class QuadSums {
 public:
  DEVICE QuadSums(float own, uint32_t quarter = 0)
      : own_(own),
        beside_(ptx::shuffle_xor(own, 1)),
        across_(ptx::shuffle_xor(own + beside_, 2)),
        quarter_(quarter) {}

  DEVICE float all() const { return own_ + beside_ + across_; }
  DEVICE float before() const {
    return (quarter_ % 2 ? beside_ : 0.0f) + (quarter_ / 2 ? across_ : 0.0f);
  }
  DEVICE float after() const {
    return (quarter_ % 2 ? 0.0f : beside_) + (quarter_ / 2 ? 0.0f : across_);
  }

 private:
  float own_, beside_, across_;
  uint32_t quarter_;
};

// Sums over lanes that have the same tokens. In each round a lane keeps half of its numbers, by its
// bit 4, then 3 and then 2, until kKept are left.
template <int kCount, int kKept>
DEVICE void sum_over_rows(float* sums, uint32_t lane, uint32_t bit = 16) {
  constexpr int kHalf = kCount / 2;
#pragma unroll
  for (int i = 0; i < kHalf; ++i) {
    const float lower = sums[i], upper = sums[kHalf + i];
    sums[i] = (lane & bit ? upper : lower) + ptx::shuffle_xor(lane & bit ? lower : upper, bit);
  }
  if constexpr (kHalf > kKept) sum_over_rows<kHalf, kKept>(sums, lane, bit / 2);
}

struct EightSums {
  Float4 halves[2];

  DEVICE float& operator[](int i) { return halves[i / 4].of[i % 4]; }
};

}  // namespace delta::backward
