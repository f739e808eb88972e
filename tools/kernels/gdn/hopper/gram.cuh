// The Gram warpgroup. With D_ij = c_i / c_j on and below the diagonal and 0 above it:
//
//   N = -(D * K K^T) diag(beta)        P = scale * (D * Q K^T) diag(beta)
//
// One piece of code makes both. Warp w holds rows 16 w to 16 w + 15, and each lane two of them.
#pragma once

#include "gdn/hopper/shared.cuh"
#include "hopper/product.cuh"

namespace gdn {

template <class Config>
struct Gram {
  using Element = typename Config::Element;
  static constexpr int kBarrier = 1, kWarpgroup = 128;
  static constexpr float kNormEpsilon = 1e-6f;

  Shared& shared;
  const Args& args;
  const LaunchPlan& plan;
  int warp;

  DEVICE int row(int lower) const { return 16 * warp + 8 * lower + lane_index() / 4; }

  // The reciprocal L2 norms of this lane's rows.
  DEVICE void measure(float (&factors)[2], const Tile (&tiles)[2]) const {
    const int lane = ptx::opaque(lane_index());
    float sums[4] = {};
#pragma unroll 1
    for (int column = 0; column < 4; ++column) {
      Block blocks[2];
      load_block(blocks[0], tiles[0], warp, column);
      load_block(blocks[1], tiles[1], warp, column);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const ptx::Float2 value = ptx::unpack<Element>(blocks[i / 4][i % 4]);
        sums[i % 4] += value.x * value.x;
        sums[i % 4] += value.y * value.y;
      }
    }
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      float sum = sums[lower] + sums[lower + 2];
      sum += ptx::shuffle(sum, lane ^ 1);
      sum += ptx::shuffle(sum, lane ^ 2);
      factors[lower] = ptx::rsqrt(sum + kNormEpsilon);
    }
  }

  DEVICE void normalise_in_place(Tile (&tiles)[2]) const {
    float factors[2];
    measure(factors, tiles);
#pragma unroll 1
    for (int column = 0; column < 8; ++column) {
      Block block;
      load_block(block, tiles[column / 4], warp, column % 4);
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        const ptx::Float2 value = ptx::unpack<Element>(block[quarter]);
        const float factor = factors[quarter % 2];
        block[quarter] = ptx::pack<Element>(value.x * factor, value.y * factor);
      }
      store_block(block, tiles[column / 4], warp, column % 4);
    }
    ptx::fence_async_proxy();
    ptx::sync_threads(kBarrier, kWarpgroup);
  }

  // The keys' squared norms are the diagonal of K K^T.
  DEVICE void read_norms(float (&factors)[2], const float (&kk)[32]) const {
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

  DEVICE void fold_norms(Gates& gates, const float (&factors)[2], bool keys) const {
    const uint32_t lane = ptx::opaque(lane_index());
    const uint32_t lower = lane % 2, own = 16 * warp + 8 * lower + lane / 4;
    const float factor = lower ? factors[1] : factors[0];
    if (lane % 4 < 2) {
      (keys ? gates.key_read : gates.query_read)[own] *= factor;
      if (keys) {
        gates.column_log[own] -= ptx::log2(factor);
        gates.key_write[own] *= factor;
      }
    }
    if (keys) ptx::sync_threads(kBarrier, kWarpgroup);
  }

  // tile = diag(factors) (D * products) diag(beta)
  DEVICE void store_decayed(Tile& tile, const float (&products)[32], const float (&factors)[2],
                            Gates& gates, bool as_fp16) const {
    const float row_logs[2] = {gates.row_log[row(0)], gates.row_log[row(1)]};
    const int below = lane_index() / 4 - lane_index() % 4 * 2;
    const uint32_t triangle = below > 0 ? ~0u : below == 0 ? 0xffffu : 0;
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      const ColumnVector::Share column_logs = gates.column_log.of_block(column);
      Block block;
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        const int lower = quarter % 2, i = 8 * column + 2 * quarter;
        const ptx::Float2 logs = column_logs.of_quarter(quarter);
        const float x = products[i] * factors[lower] * ptx::exp2(row_logs[lower] - logs.x);
        const float y = products[i + 1] * factors[lower] * ptx::exp2(row_logs[lower] - logs.y);
        block[quarter] = as_fp16 ? ptx::pack<ptx::Fp16>(x, y) : ptx::pack<Element>(x, y);
      }
      const bool diagonal = column == 3 || column == warp;
      if (diagonal) {
        block[kTopLeft] &= triangle;
        block[kTopRight] = 0;
        block[kBottomRight] &= triangle;
      }
      store_block(block, tile, warp, column);
      if (diagonal) break;
    }
  }

  DEVICE void process(uint32_t n, bool outputs) const {
    Stage& stage = shared.stage(n);
    Gates& gates = shared.gates(n);
    shared.keys_loaded.wait(n);
    // Folding a tiny or huge key's norm into U would leave fp16's range.
    if (Config::kNormaliseKeysInPlace && args.l2norm) normalise_in_place(shared.k(n));
    shared.gates_ready.wait(n);

#pragma unroll 1
    for (bool keys = true;; keys = false) {
      float products[32], factors[2] = {1.0f, 1.0f};
      hopper::start_abt<Element>(products, keys ? shared.k(n) : stage.q, shared.k(n));
      if (args.l2norm && !keys) measure(factors, stage.q);
      if (keys && n >= kStages) shared.consumed.wait(n - kStages);
      hopper::finish(products);
      if (args.l2norm && !(keys && Config::kNormaliseKeysInPlace)) {
        if (keys) read_norms(factors, products);
        fold_norms(gates, factors, keys);
      }
      for (float& factor : factors) factor *= keys ? -1.0f : plan.scale;
      store_decayed(keys ? stage.t : stage.p, products, factors, gates, keys);
      if (keys) shared.gram_ready.arrive_warp(n);
      if (!keys || !outputs) break;
      shared.queries_loaded.wait(n);
    }
    ptx::fence_async_proxy();
    shared.t_and_p_ready.arrive_warp(n);
  }

  DEVICE void run() const {
    // The blocks above the diagonal are never written again.
    const Block zeros = {};
#pragma unroll 1
    for (Stage& stage : shared.stages) {
#pragma unroll 1
      for (int column = warp + 1; column < 4; ++column) {
        store_block(zeros, stage.t, warp, column);
        store_block(zeros, stage.p, warp, column);
      }
    }
    for (uint32_t n = 0;; ++n) {
      const Pass pass = shared.await_as_warp(n);
      if (pass == Pass::kEnd) return;
      process(n, pass == Pass::kOutputs);
    }
  }
};

}  // namespace gdn
