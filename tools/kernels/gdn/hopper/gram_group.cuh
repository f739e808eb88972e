// What the Gram warpgroup does in either pass. With D_ij = c_i / c_j on and below the diagonal and
// 0 above it, it forms
//
//   A = -(D * K K^T) diag(beta)        P = scale * (D * Q K^T) diag(beta)
//
// Warp w holds rows 16 w to 16 w + 15, and each lane two of them.
#pragma once

#include "delta/row_norms.cuh"
#include "gdn/hopper/shared.cuh"
#include "mma/sm90/product.cuh"

namespace gdn {

// What a lane's rows bring to A and P.
struct GramRows {
  RowFactors log;    // of what they share
  RowFactors query;  // P's further factor

  // Two neighbouring entries of D diag(beta).
  DEVICE ptx::Float2 decays(const ColumnVector::Fragment& column_logs, int quarter) const {
    const ptx::Float2 logs = column_logs.of_quarter(quarter);
    return {ptx::exp2(log[quarter % 2] - logs.x), ptx::exp2(log[quarter % 2] - logs.y)};
  }
};

struct GramGroup {
  SharedStorage& shared;
  const LaunchPlan& plan;
  int warp;
  uint32_t first, stride;  // the chunks that this warpgroup takes
  bool l2norm;

  // Each row belongs to four lanes. They correct its column_log, key_read, query_read and
  // key_write.
  DEVICE float* own_gate_rows(Gates& gates) const {
    return reinterpret_cast<ColumnVector*>(&gates)[1 + ptx::opaque(lane_index()) % 4].own_rows(
        warp);
  }

  DEVICE void fold_norms(GramRows& rows, Gates& gates, const RowFactors& own_gates,
                         const RowFactors& keys, const RowFactors& queries) const {
    const uint32_t which = ptx::opaque(lane_index()) % 4;
    float* corrected = own_gate_rows(gates);
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const float log = ptx::log2(keys[lower]);
      rows.log[lower] += log;
      rows.query[lower] *= queries[lower] * ptx::reciprocal(keys[lower]);
      const float scaled = own_gates[lower] * (which == 2 ? queries[lower] : keys[lower]);
      corrected[2 * lower] = which == 0 ? own_gates[lower] - log : scaled;
    }
  }

  DEVICE void load_own_gates(RowFactors& own_gates, Gates& gates) const {
    const float* upper = own_gate_rows(gates);
    for (int lower = 0; lower < 2; ++lower) own_gates[lower] = upper[2 * lower];
  }

  DEVICE GramRows load_rows(Gates& gates) const {
    const float* row_logs = gates.row_log.own_rows(warp);
    return {{row_logs[0], row_logs[2]}, {plan.scale, plan.scale}};
  }

  DEVICE void sync() const { ptx::sync_threads(kGramBarriers + first, 128); }

  // Folding a tiny or huge row's norm into the other operand would leave fp16's range.
  template <class Element>
  DEVICE void rescale(RowFactors& factors, Tile (&tiles)[2]) const {
    find_norms<Element>(factors, tiles, warp);
    rescale_rows<Element>(factors, tiles, warp);
    ptx::fence_async_proxy();
    sync();
  }

  template <class Config>
  DEVICE void await_tiles(uint32_t n, RowFactors& keys) const {
    shared.keys_loaded.wait(n);
    if (Config::kRescaleKeys && l2norm) rescale<typename Config::Element>(keys, shared.k(n));
    shared.queries_loaded.wait(n);  // Until then a state may lie where T and P go.
  }

  // For the place of A and P.
  DEVICE void await_squares(uint32_t n) const {
    if (n >= kStages) shared.consumed.wait(n - kStages);
  }

  // Returns the next chunk's pass.
  template <class Config>
  DEVICE Pass pass_on(uint32_t n) const {
    shared.gram_ready.arrive_warp(n);
    return shared.await<Config>(n + stride);
  }
};

}  // namespace gdn
