// The Gram warpgroup's loop, and its work for a chunk with outputs.
//
// Only the lower triangles count. So each product takes half of the tokens, with their keys and
// their queries as its 64 rows, and the earlier half meets only its own keys. A warp has eight
// tokens of each half, and a lane gets the same entries of K K^T and Q K^T.
#pragma once

#include "gdn/prefill/hopper/summary_gram.cuh"

namespace gdn {

template <class Config>
struct Gram : GramGroup<Config> {
  using Element = typename Config::Element;
  using Group = GramGroup<Config>;
  using Group::l2norm, Group::shared, Group::stride, Group::warp;

  float scale;

  // `sums` has two entries of K K^T, then two of Q K^T, for each eight columns. The inverse ignores
  // what A has on and above the diagonal.
  template <int kHalf>
  DEVICE void store_decayed(Stage& stage, const TokenGates& token, float query_factor,
                            const float (&sums)[16 + 16 * kHalf]) const {
    const Strip strip = Strip::of_eight_rows(stage.squares, 32 * kHalf + 8 * warp);
    const int below = lane_index() / 4 - lane_index() % 4 * 2;
    const uint32_t triangle = below > 0 ? ~0u : below == 0 ? 0xffffu : 0;
#pragma unroll
    for (int side = 0; side <= kHalf; ++side) {
      const ColumnVector::Fragment logs[] = {token.gates.column_log.of_block(2 * side),
                                             token.gates.column_log.of_block(2 * side + 1)};
      Fragment a, p;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const auto [x, y] = token.decays(logs[i / 2].halves[i % 2]);
        const float* four = sums + 16 * side + 4 * i;
        a[i] = ptx::pack<ptx::Fp16>(-four[0] * x, -four[1] * y);
        p[i] = ptx::pack<Element>(four[2] * x * query_factor, four[3] * y * query_factor);
        if (side == kHalf) p[i] &= i < warp ? ~0u : i == warp ? triangle : 0;
      }
      strip.store(a, 2 * side);
      strip.store(p, 4 + 2 * side);  // P follows A, four blocks on
    }
    if constexpr (kHalf == 0) strip.store({}, 4 + 2);
  }

  // `meanwhile` runs under the product.
  template <int kHalf, class Work>
  DEVICE void form_half(uint32_t n, float key, Work meanwhile) const {
    Stage& stage = shared.stage(n);
    const int first_token = 32 * kHalf + 8 * warp;
    const Strip strip(shared.k(n), first_token, stage.q, first_token);
    Fragment rows[8];
#pragma unroll
    for (int column = 0; column < 8; ++column) strip.load(rows[column], column);
    hopper::pin(rows);
    // A running product's operands may not be read.
    const float squares = l2norm ? own_squares(rows, 1, Element{}) : 0.0f;
    float sums[16 + 16 * kHalf] = {};
    hopper::start_abt<Element>(sums, rows, shared.k(n));

    meanwhile();
    TokenGates token{shared.gates(n), 4 * kHalf + warp};
    float query = 1.0f, query_factor = scale;
    if (l2norm) {
      token.fetch_own();
      query = norm_of_row(squares);
    }
    hopper::finish(sums);
    if (l2norm) {
      if constexpr (!Config::kRescaleKeys) {
        auto own = [&](int i) { return diagonal_entry(sums + 16 * kHalf + 4 * i); };
        const float a = own(0), b = own(1), c = own(2), d = own(3);
        key = norm_on_diagonal(warp & 2 ? (warp & 1 ? d : c) : (warp & 1 ? b : a));
      }
      token.fold_norms(key, query);
      query_factor *= query * ptx::reciprocal(key);
      Group::sync();
    }
    store_decayed<kHalf>(stage, token, query_factor, sums);
  }

  // These return the next chunk's pass.
  DEVICE Pass form(uint32_t n) const {
    RowFactors keys = {};
    Group::await_tiles(n, keys, 8 * warp, 32 + 8 * warp);
    form_half<0>(n, keys[0], [&] {
      shared.gates_ready.wait(n);
      Group::await_squares(n);
    });
    Pass next;
    form_half<1>(n, keys[1], [&] { next = shared.template await<Config>(n + stride); });
    shared.gram_ready.arrive_warp(n);
    return next;
  }

  DEVICE Pass pass_on(uint32_t n) const {
    shared.gram_ready.arrive_warp(n);
    return shared.template await<Config>(n + stride);
  }

  DEVICE Pass pass_on_swap(uint32_t n) const {
    shared.keys_loaded.wait(n);
    shared.queries_loaded.wait(n);
    return pass_on(n);
  }

  // With one loop inside the other, ptxas takes n to differ between lanes.
  DEVICE void run() {
    uint32_t n = Group::first;
    for (Pass pass = shared.template await<Config>(n);;) {
      warp = warp_index() % 4;  // Afresh, or what each loop derives from it stays through both.
      for (; pass == Pass::kOutputs || pass == Pass::kSwap; n += stride) {
        pass = Config::kDirect || pass == Pass::kOutputs ? form(n) : pass_on_swap(n);
      }
      if (Config::kDirect || pass == Pass::kEnd) return;
      ptx::shrink_registers<kSummaryGramRegisters>();
      warp = warp_index() % 4;
      do {
        form_for_summary(*this, n);
        pass = pass_on(n);
        n += stride;
      } while (pass == Pass::kSummary);
      shared.consumed.wait(n - stride);  // Or it might take them back before they were borrowed.
      ptx::grow_registers<kGramRegisters>();
    }
  }
};

}  // namespace gdn
