// The Gram warpgroup. With D_ij = c_i / c_j on and below the diagonal and 0 above it:
//
//   N = -(D * K K^T) diag(beta)        P = scale * (D * Q K^T) diag(beta)
//
// Warp w holds rows 16 w to 16 w + 15, and each lane two of them.
#pragma once

#include "gdn/hopper/shared.cuh"
#include "gdn/row_norms.cuh"
#include "hopper/product.cuh"

namespace gdn {

template <class Config>
struct Gram {
  using Element = typename Config::Element;
  static constexpr int kWarpgroup = 128;

  Shared& shared;
  const Args& args;
  const LaunchPlan& plan;
  int warp;
  uint32_t first, stride;  // the chunks that this warpgroup takes

  DEVICE uint32_t row(uint32_t lower) const {
    return 16 * warp + 8 * lower + ptx::opaque(lane_index()) / 4;
  }

  // What this lane's rows bring to N and P.
  struct Rows {
    RowFactors log;    // of what they share
    RowFactors query;  // P's further factor
  };

  // Each row belongs to four lanes. They correct its column_log, key_read, query_read and
  // key_write.
  DEVICE float& own_gate(Gates& gates, int lower) const {
    return reinterpret_cast<ColumnVector*>(&gates)[1 + ptx::opaque(lane_index()) % 4][row(lower)];
  }

  DEVICE void fold_norms(Rows& rows, Gates& gates, const RowFactors& own_gates,
                         const RowFactors& keys, const RowFactors& queries) const {
    const uint32_t which = ptx::opaque(lane_index()) % 4;
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const float log = ptx::log2(keys[lower]);
      rows.log[lower] += log;
      rows.query[lower] *= queries[lower] * ptx::reciprocal(keys[lower]);
      const float scaled = own_gates[lower] * (which == 2 ? queries[lower] : keys[lower]);
      own_gate(gates, lower) = which == 0 ? own_gates[lower] - log : scaled;
    }
    ptx::sync_threads(1 + first, kWarpgroup);
  }

  // Every warp does all four blocks, with no branch between them: the last warp has to anyway,
  // and it is quicker when their latencies overlap. Blocks above the diagonal go first, to the
  // diagonal block's place, and are overwritten there.
  template <bool kOutputs>
  DEVICE void store_decayed(Stage& stage, const Gates& gates, const Rows& rows,
                            const float (&kk)[32], const float (&qk)[32]) const {
    const int below = lane_index() / 4 - lane_index() % 4 * 2;
    const uint32_t triangle = ptx::opaque(below > 0 ? ~0u : below == 0 ? 0xffffu : 0);
    ColumnVector::Share next = gates.column_log.of_block(3);
#pragma unroll
    for (int column = 3; column >= 0; --column) {
      const ColumnVector::Share column_logs = next;
      if (column > 0) next = gates.column_log.of_block(column - 1);
      Block n, p;
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        const int lower = quarter % 2, i = 8 * column + 2 * quarter;
        const ptx::Float2 logs = column_logs.of_quarter(quarter);
        const float x = ptx::exp2(rows.log[lower] - logs.x),
                    y = ptx::exp2(rows.log[lower] - logs.y);
        n[quarter] = ptx::pack<ptx::Fp16>(-kk[i] * x, -kk[i + 1] * y);
        if constexpr (kOutputs) {
          const float factor = rows.query[lower];
          p[quarter] = ptx::pack<Element>(qk[i] * x * factor, qk[i + 1] * y * factor);
        }
      }
      // The inverse ignores the upper part of N's diagonal blocks.
      store_block(n, stage.t, warp, lesser(column, warp));
      if constexpr (kOutputs) {
        const uint32_t whole = column < 3 && column < warp ? ~0u : 0;
        p[kTopLeft] &= triangle | whole;
        p[kTopRight] &= whole;
        p[kBottomRight] &= triangle | whole;
        store_block(p, stage.p, warp, lesser(column, warp));
      }
    }
  }

  // Returns its next chunk's pass, which it finds out while the products run.
  template <bool kOutputs>
  DEVICE Pass process(uint32_t n) const {
    Stage& stage = shared.stage(n);
    Gates& gates = shared.gates(n);
    shared.keys_loaded.wait(n);
    RowFactors keys = {1.0f, 1.0f}, queries = {1.0f, 1.0f}, own_gates = {};
    // Folding a tiny or huge key's norm into U would leave fp16's range.
    if (Config::kRescaleKeys && args.l2norm) {
      rescale_rows<Element>(keys, shared.k(n), warp);
      ptx::fence_async_proxy();
      ptx::sync_threads(1 + first, kWarpgroup);
    }
    if constexpr (kOutputs) shared.queries_loaded.wait(n);

    // Loads go before the products, which leave no shared-memory bandwidth for them.
    const float* row_logs = &gates.row_log[row(0)];  // 8 rows down is the next pair
    Rows rows{{row_logs[0], row_logs[2]}, {plan.scale, plan.scale}};
    float kk[32], qk[32];
    auto load_own_gates = [&] {
      for (int lower = 0; lower < 2; ++lower) own_gates[lower] = own_gate(gates, lower);
    };
    if (!Config::kRescaleKeys && args.l2norm) load_own_gates();
    if (kOutputs && args.l2norm) {
      RowStrip<Element> q_rows;  // in the registers that Q K^T takes next
      q_rows.load(stage.q, warp);
      hopper::start_abt<Element>(kk, shared.k(n), shared.k(n));
      q_rows.measure(queries);
    } else {
      hopper::start_abt<Element>(kk, shared.k(n), shared.k(n));
    }
    if constexpr (kOutputs) hopper::start_abt<Element>(qk, stage.q, shared.k(n));
    const Pass next = shared.await(n + stride);
    hopper::finish<kOutputs ? 1 : 0>(kk);
    if (args.l2norm) {
      if constexpr (Config::kRescaleKeys) load_own_gates();  // `keys` held the registers
      else norms_from_gram(keys, kk, warp);
      fold_norms(rows, gates, own_gates, keys, queries);
    }
    if (n >= kStages) shared.consumed.wait(n - kStages);
    if constexpr (kOutputs) hopper::finish(qk);
    store_decayed<kOutputs>(stage, gates, rows, kk, qk);
    shared.gram_ready.arrive_warp(n);
    return next;
  }

  DEVICE void run() const {
    // Nothing else writes above the diagonal blocks.
    const Block zeros = {};
#pragma unroll 1
    for (Stage& stage : shared.stages) {
#pragma unroll 1
      for (int column = warp + 1; column < 4 && first == 0; ++column) {
        store_block(zeros, stage.t, warp, column);
        store_block(zeros, stage.p, warp, column);
      }
    }
    Pass pass = shared.await(first);
    for (uint32_t n = first; pass != Pass::kEnd; n += stride) {
      pass = pass == Pass::kOutputs ? process<true>(n) : process<false>(n);
    }
  }
};

}  // namespace gdn
