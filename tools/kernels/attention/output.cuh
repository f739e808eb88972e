// Writes the forward pass's results.
#pragma once

#include "attention/segments.cuh"

namespace attention {

// A warp's band of a job.
template <class Element, int kCount>
DEVICE void store_band(const float (&sums)[kCount], const Total (&totals)[2], const Call& call,
                       const Destination& band) {
  if (band.partial_step > 0) return store_partials(sums, totals, call, band);
  float norms[2];
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    norms[row] = close_row(call, totals[row], band.token + lane_row(row), band.head,
                           lane_row(row) < band.rows && lane_column() == 0);
  }
  store_rows<Element>(sums, norms, call.output, call.v.size, band.token, band.head, band.rows);
}

// These are rows with no key.
template <class Element>
DEVICE void fill_padding(const Call& call, int warp, int warps) {
  const Schedule& schedule = *ptx::in_global_memory(call.schedule);
  for_padding(schedule, call.batch.q_tokens, call.batch.heads, warp, warps,
              [&](int token, int head) {
                zero_row<Element>(call.output, call.v.size, token, head);
                if (call.lse.present && lane_index() == 0) {
                  *row_address<float>(call.lse, token, head) = minus_infinity();
                }
              });
}

}  // namespace attention
