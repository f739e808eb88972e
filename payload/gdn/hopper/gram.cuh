// Generated from tools/kernels/gdn/hopper/gram.cuh. Do not edit.
// The Gram warpgroup. With D_ij = c_i / c_j on and below the diagonal and 0 above it:
//
//   N = -diag(beta) (D * K K^T)        P = scale * (D * Q K^T)
//
// Warp w holds rows 16 w to 16 w + 15, and each lane two of them.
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
  int warp;

  DEVICE int row(int lower) const { return 16 * warp + 8 * lower + lane_index() / 4; }

  // The reciprocal L2 norms of this lane's rows.
  DEVICE void measure(float (&factors)[2], const Tile (&tiles)[2]) const {
    float sums[4] = {};
#pragma unroll
    for (int column = 0; column < 8; ++column) {
      Block block;
      load_block(block, tiles[column / 4], warp, column % 4);
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        const ptx::Float2 value = ptx::unpack<Element>(block[quarter]);
        sums[quarter] += value.x * value.x;
        sums[quarter] += value.y * value.y;
      }
    }
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      float sum = sums[lower] + sums[lower + 2];
      sum += ptx::shuffle(sum, lane_index() ^ 1);
      sum += ptx::shuffle(sum, lane_index() ^ 2);
      factors[lower] = ptx::rsqrt(sum + kNormEpsilon);
    }
  }

  DEVICE void normalise_in_place(Tile (&tiles)[2]) const {
    float factors[2];
    measure(factors, tiles);
#pragma unroll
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

  // What belongs to this lane's two rows.
  struct Rows {
    float log_decay[2], factor[2];
  };

  // Folds the rows' norms into `rows`, and returns the factor of row lane % 2.
  DEVICE float fold_norms(Rows& rows, const Tile (&tiles)[2]) const {
    float factors[2];
    measure(factors, tiles);
    rows.factor[0] *= factors[0];
    rows.factor[1] *= factors[1];
    return lane_index() % 2 ? factors[1] : factors[0];
  }

  DEVICE static bool owns_row() { return lane_index() % 4 < 2; }

  // tile = diag(rows.factor) (D * products)
  template <class T>
  DEVICE void store_decayed(Tile& tile, const float (&products)[32], const Rows& rows,
                            const Gates& gates) const {
    const int diagonal = row(0) - lane_index() % 4 * 2;
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      if (column > warp) break;
      const ColumnVector::Share logs = gates.log_decay.of_block(column);
      Block block;
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        const int lower = quarter % 2, i = 8 * column + 2 * quarter;
        const int first = 16 * column + 8 * (quarter / 2 - lower);
        const ptx::Float2 log = logs.of_quarter(quarter);
        const float x = products[i] * ptx::exp2(rows.log_decay[lower] - log.x);
        const float y = products[i + 1] * ptx::exp2(rows.log_decay[lower] - log.y);
        const bool below = quarter == kBottomLeft;
        block[quarter] = ptx::pack<T>(below || first <= diagonal ? x * rows.factor[lower] : 0.0f,
                                      below || first < diagonal ? y * rows.factor[lower] : 0.0f);
      }
      store_block(block, tile, warp, column);
    }
  }

  DEVICE void process(uint32_t n, bool outputs) const {
    Stage& stage = shared.stage(n);
    Gates& gates = shared.gates(n);
    shared.keys_loaded.wait(n);
    // Folding a tiny or huge key's norm into U would leave fp16's range.
    if (Config::kNormaliseKeysInPlace && args.l2norm) normalise_in_place(shared.k(n));
    shared.gates_ready.wait(n);

    float products[32];
    hopper::start_abt<Element>(products, shared.k(n), shared.k(n));
    Rows rows{{gates.log_decay[row(0)], gates.log_decay[row(1)]},
              {-gates.beta[row(0)], -gates.beta[row(1)]}};
    if (!Config::kNormaliseKeysInPlace && args.l2norm) {
      const float factor = fold_norms(rows, shared.k(n));
      const int own = row(lane_index() % 2);
      if (owns_row()) {
        gates.log_decay[own] -= ptx::log2_approx(factor);  // as a column of D from here on
        gates.key_read[own] *= factor;
        gates.key_write[own] *= factor;
      }
      ptx::sync_threads(kBarrier, kWarpgroup);
    }
    hopper::finish(products);
    if (n >= kStages) shared.consumed.wait(n - kStages);
    store_decayed<ptx::Fp16>(stage.t, products, rows, gates);
    shared.gram_ready.arrive_warp(n);

    if (outputs) {
      shared.queries_loaded.wait(n);
      hopper::start_abt<Element>(products, stage.q, shared.k(n));
      rows.factor[0] = rows.factor[1] = args.scale;
      if (args.l2norm) {
        const float factor = fold_norms(rows, stage.q);
        if (owns_row()) gates.query_read[row(lane_index() % 2)] *= factor;
      }
      hopper::finish(products);
      store_decayed<Element>(stage.p, products, rows, gates);
    }
    ptx::fence_async_proxy();
    shared.t_and_p_ready.arrive_warp(n);
  }

  DEVICE void run() const {
    // The blocks above the diagonal are never written again.
    const Block zeros = {};
    for (Stage& stage : shared.stages) {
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
