// The Gram warpgroup during a summary, which needs A alone and leaves registers for half of it.
#pragma once

#include "gdn/hopper/gram_group.cuh"

namespace gdn {

template <class Config>
struct SummaryGram : GramGroup {
  // Two blocks of A, from column block 2 * half on.
  DEVICE void store_half(Stage& stage, const ColumnVector::Fragment (&logs)[2],
                         const GramRows& rows, const float (&kk)[16], int half) const {
    const Strip strip(stage.squares, warp);
#pragma unroll
    for (int column = 0; column < 2; ++column) {
      Fragment a;
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        const ptx::Float2 d = rows.decays(logs[column], quarter);
        const int i = 8 * column + 2 * quarter;
        a[quarter] = ptx::pack<ptx::Fp16>(-kk[i] * d.x, -kk[i + 1] * d.y);
      }
      strip.store(a, 2 * half + column);
    }
  }

  // fold_norms for the chunk that opens a job: see summary.cuh. key_write keeps only its power of
  // two, and the rest m goes to query_read. A becomes diag(m) A diag(1 / m).
  DEVICE void fold_and_split(GramRows& rows, Gates& gates, const RowFactors& own_gates,
                             const RowFactors& keys) const {
    constexpr uint32_t kMantissa = 0x7fffff;
    const uint32_t lane = ptx::opaque(lane_index()), which = lane % 4;
    float* corrected = own_gate_rows(gates);
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const float scaled = own_gates[lower] * keys[lower];
      const uint32_t w = ptx::to_bits(ptx::shuffle(scaled, lane | 3));
      const float rest = ptx::from_bits((w & kMantissa) | ptx::to_bits(1.0f));
      const float log_rest = ptx::log2(rest), log_norm = ptx::log2(keys[lower]);
      rows.log[lower] += log_rest + log_norm;
      corrected[2 * lower] = which == 0   ? own_gates[lower] + (log_rest - log_norm)
                             : which == 1 ? scaled
                             : which == 2 ? rest
                                          : ptx::from_bits(w & ~kMantissa);
    }
  }

  // The right half comes first: with it the lower warps learn their keys' norms, and the upper ones
  // need none of it. Returns the next chunk's pass.
  DEVICE Pass process(uint32_t n) const {
    Gates& gates = shared.gates(n);
    RowFactors keys = {1.0f, 1.0f}, own_gates = {};
    await_tiles<Config>(n, keys);
    shared.gates_ready.wait(n);
    GramRows rows = load_rows(gates);
    const bool opens = ptx::ballot(shared.chunk(n).source.kind == StatePlace::kIdentity);
    if (l2norm || opens) load_own_gates(own_gates, gates);
    await_squares(n);
#pragma unroll 1
    for (int half = 1; half >= 0; --half) {
      float kk[16] = {};
      hopper::start_abt<typename Config::Element>(kk, shared.k(n), shared.k(n), half);
      ColumnVector::Fragment logs[2];
      fetch(logs, gates.column_log, 2 * half);
      hopper::finish(kk);
      if (l2norm || opens) {
        if (warp / 2 == half) {
          if (!Config::kRescaleKeys && l2norm) norms_from_gram(keys, kk, warp % 2);
          if (opens) fold_and_split(rows, gates, own_gates, keys);
          else fold_norms(rows, gates, own_gates, keys, keys);
        }
        sync();
        fetch(logs, gates.column_log, 2 * half);
      }
      if (warp / 2 >= half) store_half(shared.stage(n), logs, rows, kk, half);
    }
    return pass_on<Config>(n);
  }
};

}  // namespace gdn
