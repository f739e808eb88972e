// Generated from tools/kernels/gdn/hopper/gram.cuh. Do not edit.
// The Gram warpgroup. With D_ij = c_i / c_j on and below the diagonal and 0 above it:
//
//   N = -(D * K K^T) diag(beta)        P = scale * (D * Q K^T) diag(beta)
//
// Warp w holds rows 16 w to 16 w + 15, and each lane two of them.
#pragma once

#include "gdn/hopper/shared.cuh"
#include "gdn/inverse.cuh"
#include "hopper/product.cuh"

namespace gdn {

template <class Config>
struct Gram {
  using Element = typename Config::Element;
  static constexpr int kBarrier = 1, kWarpgroup = 128;
  static constexpr float kNormEpsilon = 1e-6f;

  using Factors = float[2];  // of this lane's rows

  Shared& shared;
  const Args& args;
  const LaunchPlan& plan;
  int warp;

  DEVICE uint32_t row(uint32_t lower) const {
    return 16 * warp + 8 * lower + ptx::opaque(lane_index()) / 4;
  }

  // This lane's share of the squared norms of its rows.
  DEVICE void sum_squares(Factors& sums, const Tile (&tiles)[2], ptx::Fp16) const {
    sums[0] = sums[1] = 0.0f;
#pragma unroll 1
    for (int column = 0; column < 4; ++column) {
      Block blocks[2];
      load_block(blocks[0], tiles[0], warp, column);
      load_block(blocks[1], tiles[1], warp, column);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const ptx::Float2 value = ptx::unpack<ptx::Fp16>(blocks[i / 4][i % 4]);
        sums[i % 2] += value.x * value.x + value.y * value.y;
      }
    }
  }

  // bf16 has the range for squares, so they are summed by fours without unpacking. A row has 32
  // such sums, whose roundings average to far less than rounding the normalised row would cost.
  DEVICE void sum_squares(Factors& sums, const Tile (&tiles)[2], ptx::Bf16) const {
    Block blocks[4][2];
#pragma unroll
    for (int i = 0; i < 8; ++i) load_block(blocks[i / 2][i % 2], tiles[i % 2], warp, i / 2);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      uint32_t packed = 0;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        packed = ptx::add_squares_bf16(packed, blocks[i / 2][j / 2][j % 2 * 2 + i % 2]);
      }
      const ptx::Float2 sum = ptx::unpack<ptx::Bf16>(packed);
      sums[i % 2] = i < 2 ? sum.x + sum.y : sums[i % 2] + (sum.x + sum.y);
    }
  }

  // From those shares to the reciprocal norms.
  DEVICE static void finish_norms(Factors& factors) {
    const int lane = ptx::opaque(lane_index());
    for (float& sum : factors) {
      sum += ptx::shuffle(sum, lane ^ 1);
      sum += ptx::shuffle(sum, lane ^ 2);
      sum = ptx::rsqrt(sum + kNormEpsilon);
    }
  }

  // Brings the rows' norms near 1, by powers of two so that nothing is rounded. `factors` gets
  // what is left to do.
  DEVICE void rescale_in_place(Factors& factors, Tile (&tiles)[2]) const {
    sum_squares(factors, tiles, Element{});
    finish_norms(factors);
    Factors powers;
    for (int lower = 0; lower < 2; ++lower) {
      powers[lower] = ptx::from_bits(ptx::to_bits(factors[lower]) & 0x7f800000);
      factors[lower] *= ptx::reciprocal(powers[lower]);
    }
#pragma unroll 1
    for (int column = 0; column < 8; ++column) {
      Block block;
      load_block(block, tiles[column / 4], warp, column % 4);
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        const ptx::Float2 value = ptx::unpack<Element>(block[quarter]);
        const float factor = powers[quarter % 2];
        block[quarter] = ptx::pack<Element>(value.x * factor, value.y * factor);
      }
      store_block(block, tiles[column / 4], warp, column % 4);
    }
    ptx::fence_async_proxy();
    ptx::sync_threads(kBarrier, kWarpgroup);
  }

  // The keys' squared norms are the diagonal of K K^T.
  DEVICE void read_norms(Factors& factors, const float (&kk)[32]) const {
    const uint32_t upper_row = ptx::opaque(lane_index()) / 4;
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      float pair[2] = {};
#pragma unroll
      for (int column = 0; column < 4; ++column) {
        if (column != warp) continue;
        pair[0] = kk[8 * column + 6 * lower];
        pair[1] = kk[8 * column + 6 * lower + 1];
      }
      const float sum = ptx::shuffle(upper_row % 2 ? pair[1] : pair[0], 4 * upper_row + upper_row / 2);
      factors[lower] = ptx::rsqrt(sum + kNormEpsilon);
    }
  }

  // What this lane's rows bring to N and P.
  struct Rows {
    Factors log;    // of what they share
    Factors query;  // P's further factor
  };

  // Each row belongs to four lanes, and each of them corrects one of its factors.
  DEVICE float& own_gate(Gates& gates, int lower) const {
    return reinterpret_cast<ColumnVector*>(&gates)[1 + ptx::opaque(lane_index()) % 4][row(lower)];
  }

  DEVICE void fold_norms(Rows& rows, Gates& gates, const Factors& own_gates, const Factors& keys,
                         const Factors& queries) const {
    const uint32_t which = ptx::opaque(lane_index()) % 4;
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const float log = ptx::log2(keys[lower]);
      rows.log[lower] += log;
      rows.query[lower] *= queries[lower] * ptx::reciprocal(keys[lower]);
      const float scaled = own_gates[lower] * (which == 2 ? queries[lower] : keys[lower]);
      own_gate(gates, lower) = which == 0 ? own_gates[lower] - log : scaled;
    }
    ptx::sync_threads(kBarrier, kWarpgroup);
  }

  // Every warp does all four blocks, with no branch between them: the last warp has to anyway,
  // and it is quicker when their latencies overlap. Blocks above the diagonal go first, to the
  // diagonal block's place, and are overwritten there.
  template <bool kOutputs>
  DEVICE void store_decayed(Stage& stage, const Gates& gates, const Rows& rows,
                            const float (&kk)[32], const float (&qk)[32]) const {
    const int below = lane_index() / 4 - lane_index() % 4 * 2;
    const uint32_t triangle = below > 0 ? ~0u : below == 0 ? 0xffffu : 0;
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
        const float x = ptx::exp2(rows.log[lower] - logs.x), y = ptx::exp2(rows.log[lower] - logs.y);
        n[quarter] = ptx::pack<ptx::Fp16>(-kk[i] * x, -kk[i + 1] * y);
        if constexpr (kOutputs) {
          const float factor = rows.query[lower];
          p[quarter] = ptx::pack<Element>(qk[i] * x * factor, qk[i + 1] * y * factor);
        }
      }
      store_block(n, stage.t, warp, lesser(column, warp));
      if constexpr (kOutputs) {
        const uint32_t whole = column < 3 && column < warp ? ~0u : 0;
        p[kTopLeft] &= triangle | whole;
        p[kTopRight] &= whole;
        p[kBottomRight] &= triangle | whole;
        store_block(p, stage.p, warp, lesser(column, warp));
      }
    }
    // Here four warps share this part. Each mma waits long behind the wgmmas, so the inverters
    // could not do it all in time.
    if constexpr (inverse::kBegun > 2) {
    Block diagonal;
    ptx::sync_warp();
    load_block(diagonal, stage.t, warp, warp);
    begin_inverse(diagonal);
    store_block(diagonal, stage.t, warp, warp);
    }
  }

  // Once for each stage: nothing else writes above the diagonal blocks.
  DEVICE void clear_upper_blocks(Stage& stage) const {
    const Block zeros = {};
#pragma unroll 1
    for (int column = warp + 1; column < 4; ++column) {
      store_block(zeros, stage.t, warp, column);
      store_block(zeros, stage.p, warp, column);
    }
  }

  // Returns the next chunk's pass, which it finds out while the products run.
  template <bool kOutputs>
  DEVICE Pass process(uint32_t n) const {
    Stage& stage = shared.stage(n);
    Gates& gates = shared.gates(n);
    shared.keys_loaded.wait(n);
    Factors keys = {1.0f, 1.0f}, queries = {1.0f, 1.0f};
    // Folding a tiny or huge key's norm into U would leave fp16's range.
    if (Config::kRescaleKeys && args.l2norm) rescale_in_place(keys, shared.k(n));

    if constexpr (kOutputs) {
      shared.queries_loaded.wait(n);
      // Before the products, which leave no shared-memory bandwidth for it.
      if (args.l2norm) sum_squares(queries, stage.q, Element{});
    }

    float kk[32], qk[32];
    hopper::start_abt<Element>(kk, shared.k(n), shared.k(n));
    if constexpr (kOutputs) hopper::start_abt<Element>(qk, stage.q, shared.k(n));
    const float* row_logs = &gates.row_log[row(0)];  // 8 rows down is the next pair
    Rows rows{{row_logs[0], row_logs[2]}, {plan.scale, plan.scale}};
    Factors own_gates = {};
    if (args.l2norm) {
      for (int lower = 0; lower < 2; ++lower) own_gates[lower] = own_gate(gates, lower);
      if constexpr (kOutputs) finish_norms(queries);
    }
    const Pass next = shared.await(n + 1);
    hopper::finish<kOutputs ? 1 : 0>(kk);
    if (args.l2norm) {
      if constexpr (!Config::kRescaleKeys) read_norms(keys, kk);
      fold_norms(rows, gates, own_gates, keys, queries);
    }
    if (n >= kStages) shared.consumed.wait(n - kStages);
    if constexpr (kOutputs) hopper::finish(qk);
    if (n < kFirstChunk + kStages) clear_upper_blocks(stage);
    store_decayed<kOutputs>(stage, gates, rows, kk, qk);
    shared.gram_ready.arrive_warp(n);
    return next;
  }

  DEVICE void run() const {
    Pass pass = shared.await(kFirstChunk);
    for (uint32_t n = kFirstChunk; pass != Pass::kEnd; ++n) {
      pass = pass == Pass::kOutputs ? process<true>(n) : process<false>(n);
    }
  }
};

}  // namespace gdn
