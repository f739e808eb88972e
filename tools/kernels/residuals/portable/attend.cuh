// attend_blocks. For each tile of 8 queries, a team sweeps a token's rows twice: once for the
// logits, and once for the weighted sums. One warp takes the softmax in between.
#pragma once

#include "residuals/portable/logits.cuh"

namespace residuals {

// Leaves a table of weights for each tile of sources, and writes lse.
template <bool kFew = false>
DEVICE void weigh_sources(const Parameters& p, const Team& team, int64_t token, int query_tile) {
  const int tiles = source_tiles<kFew>(p);
  Table* tables = team.shared<Table>(p.shared.tables);
  Softmax softmax;
#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    softmax.see(pair_in(tables[tile]) = gather_logits<false, kFew>(p, team, tile).logits);
  }
  softmax.share_top();
  float total = 0;
#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    const ptx::Float2 powers = pair_in(tables[tile]) = softmax.powers(pair_in(tables[tile]));
    total += powers.x + powers.y;
  }
  total = sum_lanes<1, 4>(total);
  const float share = ptx::reciprocal(total);
#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    ptx::Float2& weights = pair_in(tables[tile]);
    weights = {weights.x * share, weights.y * share};
  }
  const int query = query_tile * kTileRows + quad_index();
  if (pair_index() == 0 && query < p.query_count) {
    float_in(p.lse, query, token) = softmax.top + ptx::log2(total) * kLn2;
  }
}

template <class Element>
DEVICE void attend(const Parameters& p) {
  constexpr int kSteps = 4;
  const Team team(p);
  const Slices queries = team.load_queries();
  if (!team.has_work()) return;
  Table* weights = team.shared<Table>(p.shared.tables);

  const auto start = [&](int64_t token, int stage) {
    team.fetch(p.blocks, p.sources, token, stage, 0);
  };
  team.for_each_token(start, [&](int64_t token, int stage) {
    const Slices sources = team.slices(p.blocks, p.sources, token, stage, 0);
    char* out = address_in(p.out, 0, token) + team.begin;
#pragma unroll 1
    for (int query_tile = 0; query_tile < p.query_tiles; ++query_tile) {
      sum_slices<Element, false>(p, team, sources, queries, queries, query_tile);
      team.sync();
      if (team.leads()) weigh_sources(p, team, token, query_tile);
      team.sync();
#pragma unroll 1
      for (int step = 0; step * kStepBytes < team.bytes; step += kSteps) {
        Mixture<Element, kSteps> mixture(step, team.bytes);
        mixture.add(sources, 0, pair_in(weights[0]));  // Apart, it needs no zeros to start from.
#pragma unroll 1
        for (int tile = 1; tile < p.source_tiles; ++tile) {
          mixture.add(sources, tile, pair_in(weights[tile]));
        }
        mixture.store(out, p.out.row_stride, p.query_count, query_tile);
      }
    }
  });
}

}  // namespace residuals
