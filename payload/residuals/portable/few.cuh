// Generated from tools/kernels/residuals/portable/few.cuh. Do not edit.
// attend_blocks and its backward pass for few sources and queries, where most of a tensor core's
// tile would be padding. The weights are found as for many, but the weighted sums are plain
// multiply-adds, in code for each count of queries.
#pragma once

#include "residuals/portable/attend.cuh"
#include "residuals/portable/attend_backward.cuh"

namespace residuals {

template <class Element, int kQueries>
DEVICE void attend_few(const Parameters& p) {
  using Part = Piece<Element>;
  const Team team(p);
  team.load_queries();
  if (!team.has_work()) return;
  const Slices queries = team.kept_queries();
  const Table& weights = *team.shared<Table>(p.shared.tables);

  const auto start = [&](int64_t token, int stage) {
    team.fetch(p.blocks, p.sources, token, stage, 0);
  };
  team.for_each_token(start, [&](int64_t token, int stage) {
    const Slices sources = team.staged_slices(p.sources, stage, 0);
    sum_slices<Element, false, true>(p, team, sources, queries, queries, 0);
    team.sync();
    if (team.leads()) weigh_sources<true>(p, team, token, 0);
    team.sync();
    char* out = address_in(p.out, 0, token) + team.begin;
#pragma unroll 1
    for (int at = lane_index() * kPieceBytes; at < team.bytes; at += 32 * kPieceBytes) {
      float sums[kQueries][Part::kColumns] = {};
#pragma unroll 1
      for (int source = 0; source < p.sources; ++source) {
        const Part x = Part::load(team.staged(stage, source) + at);
#pragma unroll
        for (int q = 0; q < kQueries; ++q) {
          const float weight = weights.at[q][source];
#pragma unroll
          for (int j = 0; j < Part::kColumns; ++j) sums[q][j] += weight * x[j];
        }
      }
#pragma unroll
      for (int q = 0; q < kQueries; ++q) {
        Part::of([&](int j) { return sums[q][j]; }).store(out + q * p.out.row_stride + at);
      }
    }
  });
}

// A lane keeps its columns of the queries' gradient in registers, from the first token to the last.
// Addresses would crowd them out, but for `opaque`.
template <class Element, int kQueries>
DEVICE void attend_few_backward(const Parameters& p) {
  constexpr int kBytes = kQueries > 2 ? 4 * sizeof(Element) : kPieceBytes;
  using Part = Piece<Element, kBytes>;
  constexpr int kColumns = Part::kColumns, kParts = kFewLaneColumns[kQueries] / kColumns;
  const Team team(p);
  team.load_queries();
  if (!team.has_work()) return;
  const Slices queries = team.kept_queries();
  const Factors& factors = *team.shared<Factors>(p.shared.tables);
  const SourceScales& scales = *team.shared<SourceScales>(p.shared.scales);
  float query_sums[kParts][kQueries][kColumns] = {};
  const auto grad_lse_of = [&](int64_t token) {
    const int query = lesser<int>(ptx::opaque(quad_index()), kQueries - 1);
    return float_in(p.grad_lse, query, lesser(token, p.tokens - 1));
  };
  float next_grad_lse = grad_lse_of(team.number);

  const auto start = [&](int64_t token, int stage) {
    team.fetch(p.blocks, p.sources, token, stage, 0);
    team.fetch(p.grad_out, kQueries, token, stage, p.sources);
  };
  team.for_each_token(start, [&](int64_t token, int stage) {
    const Slices sources = team.staged_slices(p.sources, stage, 0);
    const Slices grads = team.staged_slices(kQueries, stage, p.sources);
    sum_slices<Element, true, true>(p, team, sources, queries, grads, 0);
    team.sync();
    if (team.leads()) {
      find_factors<true>(p, team, 0, next_grad_lse);
      next_grad_lse = grad_lse_of(token + p.all_teams);
    }
    team.sync();
    team.for_each_piece<kParts, kBytes>([&](int part, int offset) {
      const int at = ptx::opaque(offset);
      Part g[kQueries], w[kQueries];
#pragma unroll
      for (int q = 0; q < kQueries; ++q) {
        g[q] = Part::load(grads.first + q * p.shared.pitch + at);
        w[q] = Part::load(queries.first + q * p.shared.pitch + at);
      }
      char* result = address_in(p.grad_blocks, 0, token) + (team.begin + at);
#pragma unroll 1
      for (int source = 0; source < p.sources; ++source, result += p.grad_blocks.row_stride) {
        const Part x = Part::load(team.staged(stage, source) + at);
        float sums[kColumns];
#pragma unroll
        for (int j = 0; j < kColumns; ++j) sums[j] = scales.own[source] * x[j];
#pragma unroll
        for (int q = 0; q < kQueries; ++q) {
          const float weight = factors.of_grads.at[q][source], c = factors.of_queries.at[q][source];
#pragma unroll
          for (int j = 0; j < kColumns; ++j) {
            sums[j] += weight * g[q][j];
            sums[j] += c * w[q][j];
            query_sums[part][q][j] += c * x[j];
          }
        }
        Part::of([&](int j) { return sums[j]; }).store(result);
      }
    });
  });

  const Team again(p);  // What only this needs would not fit in the registers above.
  again.for_each_piece<kParts, kBytes>([&](int part, int at) {
#pragma unroll
    for (int q = 0; q < kQueries; ++q) {
      again.store_query_sums<Element>(query_sums[part][q], q, at);
    }
  });
}

template <class Element, bool kBackward, int kQueries = 1>
DEVICE void attend_with_few(const Parameters& p) {
  if (p.query_count == kQueries) {
    if constexpr (kBackward) attend_few_backward<Element, kQueries>(p);
    else attend_few<Element, kQueries>(p);
  } else if constexpr (kQueries < (kBackward ? kTileRows : kFewForwardQueries)) {
    attend_with_few<Element, kBackward, kQueries + 1>(p);
  }
}

}  // namespace residuals
