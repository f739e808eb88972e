// Generated from tools/kernels/gdn/hopper/gram.cuh. Do not edit.
// The Gram warpgroup's loop, and its work for a chunk with outputs.
#pragma once

#include "gdn/hopper/summary_gram.cuh"

namespace gdn {

template <class Config>
struct Gram : GramGroup {
  using Element = typename Config::Element;

  // Each warp does the blocks as far as its half's last diagonal one, with no branch in a half: it
  // is quicker when their latencies overlap. Those above the diagonal become zeros.
  DEVICE void store_decayed(Stage& stage, const Gates& gates, const GramRows& rows,
                            const float (&kk)[32], const float (&qk)[32]) const {
    const Strip strip(stage.squares, warp);
    const int below = lane_index() / 4 - lane_index() % 4 * 2;
    const uint32_t triangle = ptx::opaque(below > 0 ? ~0u : below == 0 ? 0xffffu : 0);
    ColumnVector::Fragment next = gates.column_log.of_block(0);
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      if (column == 2 && warp < 2) {
        if constexpr (!Config::kQueries) break;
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
        const auto [x, y] = rows.decays(column_logs, quarter);
        a[quarter] = ptx::pack<ptx::Fp16>(-kk[i] * x, -kk[i + 1] * y);
        const float factor = rows.query[lower];
        p[quarter] = ptx::pack<Element>(qk[i] * x * factor, qk[i + 1] * y * factor);
      }
      // The inverse ignores the upper part of A's diagonal blocks, and zeroes the blocks above.
      strip.store(a, column);
      if constexpr (!Config::kQueries) continue;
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
    await_tiles<Config>(n, keys);
    if (Config::kRescaleQueries && l2norm) rescale<Element>(queries, stage.q);

    constexpr bool kSquares = Config::kQueries && !Config::kRescaleQueries;
    float kk[32] = {}, qk[32] = {};
    if (kSquares && l2norm) multiply_and_square(qk, queries, stage.q, shared.k(n));
    else if (Config::kQueries) hopper::start_abt<Element>(qk, stage.q, shared.k(n));
    hopper::start_abt<Element>(kk, shared.k(n), shared.k(n));

    shared.gates_ready.wait(n);
    GramRows rows = load_rows(gates);
    if (!Config::kRescaleKeys && l2norm) load_own_gates(own_gates, gates);
    const Pass next = shared.await<Config>(n + stride);
    await_squares(n);
    hopper::finish(kk);
    if constexpr (Config::kQueries) ptx::pin(qk);
    if (l2norm) {
      // `keys` held the registers.
      if constexpr (Config::kRescaleKeys) load_own_gates(own_gates, gates);
      else norms_from_gram(keys, kk, warp);
      if constexpr (kSquares) norms_from_squares(queries);
      fold_norms(rows, gates, own_gates, keys, queries);
      sync();
    }
    store_decayed(stage, gates, rows, kk, qk);
    shared.gram_ready.arrive_warp(n);
    return next;
  }

  DEVICE Pass pass_on_swap(uint32_t n) const {
    shared.keys_loaded.wait(n);
    shared.queries_loaded.wait(n);
    return pass_on<Config>(n);
  }

  // With one loop inside the other, ptxas takes n to differ between lanes.
  DEVICE void run() const {
    uint32_t n = first;
    for (Pass pass = shared.await<Config>(n);;) {
      for (; takes_steps<Config>(pass) || pass == Pass::kSwap; n += stride) {
        pass = Config::kDirect || takes_steps<Config>(pass) ? process(n) : pass_on_swap(n);
      }
      if (!Config::Traits::kJointSummary || pass == Pass::kEnd) return;
      ptx::shrink_registers<kSummaryGramRegisters>();
      do {
        pass = SummaryGram<Config>{*this}.process(n);
        n += stride;
      } while (pass == Pass::kSummary);
      shared.consumed.wait(n - stride);  // Or it might take them back before they were borrowed.
      ptx::grow_registers<kGramRegisters>();
    }
  }
};

}  // namespace gdn
