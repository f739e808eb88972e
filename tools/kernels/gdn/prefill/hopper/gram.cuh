// The Gram warpgroup. With D_ij = c_i / c_j on and below the diagonal and 0 above it:
//
//   A = -(D * K K^T) diag(beta)        P = scale * (D * Q K^T) diag(beta)
//
// Warp w holds rows 16 w to 16 w + 15, and each lane two of them.
#pragma once

#include "delta/row_norms.cuh"
#include "gdn/prefill/hopper/shared.cuh"
#include "mma/sm90/product.cuh"

namespace gdn {

template <class Config>
struct Gram {
  using Element = typename Config::Element;
  static constexpr int kWarpgroup = 128;

  SharedStorage& shared;
  const LaunchPlan& plan;
  int warp;
  uint32_t first, stride;  // the chunks that this warpgroup takes
  bool l2norm;

  // This lane's upper row. The lower one is two floats on.
  DEVICE float* own_rows(ColumnVector& vector) const {
    const uint32_t row = ptx::opaque(lane_index()) / 4;
    return &vector.fragments[warp][row / 2].halves[0].x + row % 2;
  }

  // What this lane's rows bring to A and P.
  struct Rows {
    RowFactors log;    // of what they share
    RowFactors query;  // P's further factor
  };

  // Each row belongs to four lanes. They correct its column_log, key_read, query_read and
  // key_write.
  DEVICE float* own_gate_rows(Gates& gates) const {
    return own_rows(reinterpret_cast<ColumnVector*>(&gates)[1 + ptx::opaque(lane_index()) % 4]);
  }

  DEVICE void fold_norms(Rows& rows, Gates& gates, const RowFactors& own_gates,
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

  DEVICE Rows load_rows(Gates& gates) const {
    const float* row_logs = own_rows(gates.row_log);
    return {{row_logs[0], row_logs[2]}, {plan.scale, plan.scale}};
  }

  DEVICE void sync() const { ptx::sync_threads(kGramBarriers + first, kWarpgroup); }

  DEVICE void await_tiles(uint32_t n, RowFactors& keys) const {
    shared.keys_loaded.wait(n);
    // Folding a tiny or huge key's norm into U would leave fp16's range.
    if (Config::kRescaleKeys && l2norm) {
      rescale_rows<Element>(keys, shared.k(n), warp);
      ptx::fence_async_proxy();
      sync();
    }
    shared.queries_loaded.wait(n);  // Until then a state may lie where T and P go.
  }

  // Two neighbouring entries of D diag(beta).
  DEVICE static ptx::Float2 decays(const Rows& rows, const ColumnVector::Fragment& column_logs,
                                   int quarter) {
    const ptx::Float2 logs = column_logs.of_quarter(quarter);
    const float own = rows.log[quarter % 2];
    return {ptx::exp2(own - logs.x), ptx::exp2(own - logs.y)};
  }

  // Each warp does the blocks as far as its half's last diagonal one, with no branch in a half: it
  // is quicker when their latencies overlap. Those above the diagonal become zeros.
  DEVICE void store_decayed(Stage& stage, const Gates& gates, const Rows& rows,
                            const float (&kk)[32], const float (&qk)[32]) const {
    const Strip strip(stage.squares, warp);
    const int below = lane_index() / 4 - lane_index() % 4 * 2;
    const uint32_t triangle = ptx::opaque(below > 0 ? ~0u : below == 0 ? 0xffffu : 0);
    ColumnVector::Fragment next = gates.column_log.of_block(0);
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      if (column == 2 && warp < 2) {
        strip.store({}, 4 + 2);  // P follows A, four blocks on
        strip.store({}, 4 + 3);
        break;
      }
      const ColumnVector::Fragment column_logs = next;
      if (column < 3) next = gates.column_log.of_block(column + 1);
      Fragment a, p;
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        const int lower = quarter % 2, i = 8 * column + 2 * quarter;
        const auto [x, y] = decays(rows, column_logs, quarter);
        a[quarter] = ptx::pack<ptx::Fp16>(-kk[i] * x, -kk[i + 1] * y);
        const float factor = rows.query[lower];
        p[quarter] = ptx::pack<Element>(qk[i] * x * factor, qk[i + 1] * y * factor);
      }
      // The inverse ignores the upper part of A's diagonal blocks, and zeroes the blocks above.
      strip.store(a, column);
      const uint32_t whole = column < 3 && column < warp ? ~0u : 0;
      const uint32_t some = column % 2 == 0 || column <= warp ? ~0u : 0;
      p[kTopLeft] &= (triangle | whole) & some;
      p[kBottomLeft] &= some;
      p[kTopRight] &= whole;
      p[kBottomRight] &= (triangle | whole) & some;
      strip.store(p, 4 + column);
    }
  }

  // Q K^T and this lane's share of Q's squares, from one read of Q: shared memory has no bandwidth
  // for a second. Q takes the registers of K K^T, so that product must wait for this one.
  DEVICE void multiply_and_square(float (&qk)[32], RowFactors& squares, const Tile (&q)[2],
                                  const Tile (&k)[2]) const {
    const Strip strip(q, warp);
    Fragment halves[2][4];
#pragma unroll
    for (int column = 0; column < 8; ++column) strip.load(halves[column / 4][column % 4], column);
    for (auto& half : halves) hopper::pin(half);
    // A running product's operands may not be read, so each half is squared under the other's.
    hopper::start_abt<Element>(qk, halves[0], k[0], false);
    hopper::under_product(plan.teams, [&] { sum_squares<Element>(squares, halves[1], true); });
    ptx::pin(squares);
    hopper::start_abt<Element>(qk, halves[1], k[1], true);
    ptx::wgmma_wait<1>();
    hopper::pin(halves[0]);
    hopper::under_product(plan.team_size, [&] { sum_squares<Element>(squares, halves[0], false); });
    ptx::pin(squares);
    hopper::finish(qk);
  }

  // Returns its next chunk's pass, which it finds out while the products run.
  DEVICE Pass process(uint32_t n) const {
    Stage& stage = shared.stage(n);
    Gates& gates = shared.gates(n);
    RowFactors keys = {1.0f, 1.0f}, queries = {1.0f, 1.0f}, own_gates = {};
    await_tiles(n, keys);

    float kk[32] = {}, qk[32] = {};
    if (l2norm) multiply_and_square(qk, queries, stage.q, shared.k(n));
    else hopper::start_abt<Element>(qk, stage.q, shared.k(n));
    hopper::start_abt<Element>(kk, shared.k(n), shared.k(n));

    shared.gates_ready.wait(n);
    Rows rows = load_rows(gates);
    if (!Config::kRescaleKeys && l2norm) load_own_gates(own_gates, gates);
    const Pass next = shared.await<Config>(n + stride);
    if (n >= kStages) shared.consumed.wait(n - kStages);
    hopper::finish(kk);
    ptx::pin(qk);
    if (l2norm) {
      // `keys` held the registers.
      if constexpr (Config::kRescaleKeys) load_own_gates(own_gates, gates);
      else norms_from_gram(keys, kk, warp);
      norms_from_squares(queries);
      fold_norms(rows, gates, own_gates, keys, queries);
      sync();
    }
    store_decayed(stage, gates, rows, kk, qk);
    shared.gram_ready.arrive_warp(n);
    return next;
  }

  // Two blocks of A, from column block 2 * half on.
  DEVICE void store_half(Stage& stage, const Gates& gates, const Rows& rows, const float (&kk)[16],
                         int half) const {
    const Strip strip(stage.squares, warp);
#pragma unroll
    for (int column = 0; column < 2; ++column) {
      const ColumnVector::Fragment column_logs = gates.column_log.of_block(2 * half + column);
      Fragment a;
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        const ptx::Float2 d = decays(rows, column_logs, quarter);
        const int i = 8 * column + 2 * quarter;
        a[quarter] = ptx::pack<ptx::Fp16>(-kk[i] * d.x, -kk[i + 1] * d.y);
      }
      strip.store(a, 2 * half + column);
    }
  }

  // fold_norms for a summary. With `splits`, key_write keeps only its power of two, and the rest m
  // goes to query_read: see summary.cuh. A then becomes diag(m) A diag(1 / m).
  DEVICE void fold_for_summary(Rows& rows, Gates& gates, const RowFactors& own_gates,
                               const RowFactors& keys, bool splits) const {
    const uint32_t lane = ptx::opaque(lane_index()), which = lane % 4;
    const uint32_t moved = splits ? 0x7fffff : 0;
    float* corrected = own_gate_rows(gates);
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const float scaled = own_gates[lower] * keys[lower];
      const uint32_t w = ptx::to_bits(ptx::shuffle(scaled, lane | 3));
      const float rest = ptx::from_bits((w & moved) | ptx::to_bits(1.0f));
      const float log_rest = ptx::log2(rest), log_norm = ptx::log2(keys[lower]);
      rows.log[lower] += log_rest + log_norm;
      corrected[2 * lower] = which == 0   ? own_gates[lower] + (log_rest - log_norm)
                             : which == 1 ? scaled
                             : which == 2 ? rest
                                          : ptx::from_bits(w & ~moved);
    }
  }

  // The same for a summary, which needs A alone, and leaves registers for half of it. The right half
  // comes first: with it the lower warps learn their keys' norms, and the upper ones need none of it.
  DEVICE Pass process_summary(uint32_t n) const {
    Gates& gates = shared.gates(n);
    RowFactors keys = {1.0f, 1.0f}, own_gates = {};
    await_tiles(n, keys);
    shared.gates_ready.wait(n);
    Rows rows = load_rows(gates);
    const bool opens = ptx::ballot(shared.chunk(n).source.kind == StatePlace::kIdentity);
    if (l2norm || opens) load_own_gates(own_gates, gates);
    if (n >= kStages) shared.consumed.wait(n - kStages);
#pragma unroll 1
    for (int half = 1; half >= 0; --half) {
      float kk[16] = {};
      hopper::start_abt<Element>(kk, shared.k(n), shared.k(n), half);
      hopper::finish(kk);
      if (l2norm || opens) {
        if (warp / 2 == half) {
          if (!Config::kRescaleKeys && l2norm) norms_from_gram(keys, kk, warp % 2);
          if (opens) fold_for_summary(rows, gates, own_gates, keys, true); else fold_norms(rows, gates, own_gates, keys, keys);
        }
        sync();
      }
      if (warp / 2 >= half) store_half(shared.stage(n), gates, rows, kk, half);
    }
    shared.gram_ready.arrive_warp(n);
    return shared.await<Config>(n + stride);
  }

  DEVICE Pass pass_on_swap(uint32_t n) const {
    shared.keys_loaded.wait(n);
    shared.queries_loaded.wait(n);
    shared.gram_ready.arrive_warp(n);
    return shared.await<Config>(n + stride);
  }

  DEVICE void run() const {
    uint32_t n = first;
    for (Pass pass = shared.await<Config>(n);;) {
      for (; pass == Pass::kOutputs || pass == Pass::kSwap; n += stride) {
        pass = Config::kDirect || pass == Pass::kOutputs ? process(n) : pass_on_swap(n);
      }
      if (Config::kDirect || pass == Pass::kEnd) return;
      ptx::shrink_registers<kSummaryGramRegisters>();
      do {
        pass = process_summary(n);
        n += stride;
      } while (pass == Pass::kSummary);
      shared.consumed.wait(n - stride);  // Or it might take them back before they were borrowed.
      ptx::grow_registers<kGramRegisters>();
    }
  }
};

}  // namespace gdn
