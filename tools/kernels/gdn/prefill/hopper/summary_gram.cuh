// The Gram warpgroup during a summary, which needs A alone and leaves registers for half of it.
// Warp w holds rows 16 w to 16 w + 15, and each lane two of them.
#pragma once

#include "gdn/prefill/hopper/gram_group.cuh"

namespace gdn {

// fold_norms for the chunk that opens a job: see summary.cuh. key_write keeps only its power of two,
// and the rest m goes to query_read. A becomes diag(m) A diag(1 / m).
DEVICE void fold_and_split(TokenGates& token, float key) {
  constexpr uint32_t kMantissa = 0x7fffff;
  const float scaled = token.own * key;
  const uint32_t w = ptx::to_bits(ptx::shuffle(scaled, lane_index() | TokenGates::kKeyWrite));
  const float rest = ptx::from_bits((w & kMantissa) | ptx::to_bits(1.0f));
  const float log_rest = ptx::log2(rest), log_norm = ptx::log2(key);
  token.row_log += log_rest + log_norm;
  token.place() = token.which == TokenGates::kColumnLog   ? token.own + (log_rest - log_norm)
                  : token.which == TokenGates::kKeyRead   ? scaled
                  : token.which == TokenGates::kQueryRead ? rest
                                                          : ptx::from_bits(w & ~kMantissa);
}

// Two blocks of A, from column block 2 * half on.
DEVICE void store_half(const Strip& strip, const TokenGates (&tokens)[2], const float (&kk)[16],
                       int half) {
#pragma unroll
  for (int column = 0; column < 2; ++column) {
    const ColumnVector::Fragment logs = tokens[0].gates.column_log.of_block(2 * half + column);
    Fragment a;
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      const auto [x, y] = tokens[quarter % 2].decays(logs.of_quarter(quarter));
      const int i = 8 * column + 2 * quarter;
      a[quarter] = ptx::pack<ptx::Fp16>(-kk[i] * x, -kk[i + 1] * y);
    }
    strip.store(a, 2 * half + column);
  }
}

// The right half comes first: with it the lower warps learn their keys' norms, and the upper ones
// need none of it.
template <class Config>
DEVICE void form_for_summary(const GramGroup<Config>& group, uint32_t n) {
  const auto& [shared, warp, first, stride, l2norm] = group;
  RowFactors keys = {1.0f, 1.0f};
  group.await_tiles(n, keys, 16 * warp, 16 * warp + 8);
  shared.gates_ready.wait(n);
  TokenGates tokens[] = {{shared.gates(n), 2 * warp}, {shared.gates(n), 2 * warp + 1}};
  const bool opens = ptx::ballot(shared.chunk(n).source.kind == StatePlace::kIdentity);
  for (TokenGates& token : tokens) {
    if (l2norm || opens) token.fetch_own();
  }
  group.await_squares(n);
#pragma unroll 1
  for (int half = 1; half >= 0; --half) {
    float kk[16] = {};
    hopper::start_abt<typename Config::Element>(kk, shared.k(n), shared.k(n), half);
    hopper::finish(kk);
    if (l2norm || opens) {
      if (warp / 2 == half) {
        for (int lower = 0; lower < 2 && !Config::kRescaleKeys && l2norm; ++lower) {
          const float left = diagonal_entry(kk + 6 * lower);
          const float right = diagonal_entry(kk + 6 * lower + 8);
          keys[lower] = norm_on_diagonal(warp % 2 ? right : left);
        }
        if (opens) {
          for (int lower = 0; lower < 2; ++lower) fold_and_split(tokens[lower], keys[lower]);
        } else {
          for (int lower = 0; lower < 2; ++lower) tokens[lower].fold_norms(keys[lower], 1.0f);
        }
      }
      group.sync();
    }
    if (warp / 2 >= half) store_half(Strip(shared.stage(n).squares, warp), tokens, kk, half);
  }
}

}  // namespace gdn
