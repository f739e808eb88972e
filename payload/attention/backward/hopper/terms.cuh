// Generated from tools/kernels/attention/backward/hopper/terms.cuh. Do not edit.
// The shift and the delta for each of a lane's scores, by the number of its accumulator.
#pragma once

#include "attention/backward/hopper/shared.cuh"

namespace attention {

// Kept queries have theirs in registers. Streamed ones have them in shared memory, where a read
// queues behind the operands of running products. So those of the first blocks are fetched ahead.
template <class P>
struct StepTerms {
  static constexpr int kAhead =
      P::kColumns > 64 || P::kInRegisters > 0 ? 2 : 4;  // as registers allow

  SharedStorage<P>& shared;
  RowTerms of_rows[2];
  ColumnVector::Fragment fetched[kAhead];

  DEVICE const auto& stored(uint32_t step) const {
    return ptx::shared_element(shared.terms, step % P::kFirstStages);
  }

  DEVICE void fetch_shifts(uint32_t step) {
    if constexpr (P::kKeepsKeys) fetch(fetched, stored(step).shifts[0]);
  }
  DEVICE void fetch_deltas(uint32_t step) {
    if constexpr (P::kKeepsKeys) fetch(fetched, stored(step).deltas[0]);
  }

  DEVICE float shift(uint32_t step, int sum) const {
    return P::kKeepsKeys ? of_column(stored(step).shifts, sum) : of_rows[row_of(sum)].shift;
  }
  DEVICE float delta(uint32_t step, int sum) const {
    return P::kKeepsKeys ? of_column(stored(step).deltas, sum) : of_rows[row_of(sum)].delta;
  }

  DEVICE float of_column(const ColumnVector* vectors, int sum) const {
    const auto numbers =
        sum < 8 * kAhead ? fetched[sum / 8] : vectors[sum / 32].of_block(sum / 8 % 4);
    const ptx::Float2 pair = numbers.halves[sum / 4 % 2];
    return sum % 2 ? pair.y : pair.x;
  }
};

}  // namespace attention
