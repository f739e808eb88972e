// Ends a backward pass: adds up the teams' sums of the queries' gradient, in a fixed order.
#pragma once

#include "residuals/portable/piece.cuh"

namespace residuals {

template <class Element>
DEVICE void sum_query_gradient(const Parameters& p) {
  constexpr int kGroupThreads = kBlockThreads / kSumGroups;
  auto& parts = ptx::shared_memory<float[kSumGroups][kSumColumns]>();
  const int thread = ptx::thread_index(), group = thread / kGroupThreads;
  const int size = p.query_count * p.width, first = ptx::block_index() * kSumColumns;

  const int column = thread % kGroupThreads * 4;
  float sums[4] = {};
  if (first + column < size) {
#pragma unroll 4
    for (int team = group; team < p.all_teams; team += kSumGroups) {
      const float* terms = p.query_sums + int64_t{team} * size + first + column;
      const auto piece = Piece<float>::load(reinterpret_cast<const char*>(terms));
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] += piece[i];
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) parts[group][column + i] = sums[i];
  ptx::sync_block();

  const int index = first + thread;
  if (thread >= kSumColumns || index >= size) return;
  float sum = 0;
#pragma unroll 8
  for (int part = 0; part < kSumGroups; ++part) sum += parts[part][thread];
  Element& result =
      reinterpret_cast<Element*>(address_in(p.grad_queries, index / p.width, 0))[index % p.width];
  if constexpr (sizeof(Element) == 4) result = sum;
  else result.bits = ptx::pack<Element>(sum, 0);
}

}  // namespace residuals
