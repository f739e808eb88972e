// Ends a backward pass: adds up the partial sums of a parameter's gradient, in a fixed order.
#pragma once

#include "common/column_sums.h"
#include "common/piece.cuh"

namespace column_sums {

// `terms` is [rows, size], where 4 divides the size. Calls store(a column, its sum).
template <class Store>
DEVICE void add_up(const float* terms, int rows, int size, Store store) {
  constexpr int kGroupThreads = kThreads / kGroups;
  auto& parts = ptx::shared_memory<Storage>();
  const int thread = ptx::thread_index(), group = thread / kGroupThreads;
  const int first = ptx::block_index() * kColumns, column = thread % kGroupThreads * 4;
  float sums[4] = {};
  if (first + column < size) {
#pragma unroll 4
    for (int row = group; row < rows; row += kGroups) {
      const float* four = terms + int64_t{row} * size + first + column;
      const auto piece = Piece<float>::load(reinterpret_cast<const char*>(four));
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] += piece[i];
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) parts[group][column + i] = sums[i];
  ptx::sync_block();

  if (thread >= kColumns || first + thread >= size) return;
  float sum = 0;
#pragma unroll 8
  for (int part = 0; part < kGroups; ++part) sum += parts[part][thread];
  store(first + thread, sum);
}

}  // namespace column_sums
