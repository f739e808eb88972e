// Generated from tools/kernels/residuals/portable/merge.cuh. Do not edit.
// merge_partial and its backward pass. For query w, the new source x, r = 1 / rms(x), the prior
// result o, s = sigmoid(logit - lse) and the output's gradient g:
//
//   out = s x + (1 - s) o
//   d logit = -d lse = s (1 - s) g . (x - o)        C = r d logit
//   d x = s g + C w - C logit r x / width           d o = (1 - s) g        d w = sum of C x
//
// A lane keeps its columns of w and of d w in registers from the first token to the last.
#pragma once

#include "residuals/portable/team.cuh"

namespace residuals {

// Every lane gets the sums over the team. Tokens alternate between two sets of slots, so that one
// barrier is enough.
template <bool kBackward>
DEVICE MergeSums sum_team(const Parameters& p, const Team& team, MergeSums own, int parity) {
  own = {sum_lanes(own.dot), sum_lanes(own.squares), kBackward ? sum_lanes(own.grad_dot) : 0};
  if (p.team_warps == 1) return own;
  MergeSums* slots = team.shared<MergeSums>(p.shared.sums) + parity * p.team_warps;
  if (lane_index() == 0) slots[team.member] = own;
  team.sync();
  MergeSums all = {};
#pragma unroll 2
  for (int member = 0; member < p.team_warps; ++member) {
    const MergeSums part = slots[member];
    all = {all.dot + part.dot, all.squares + part.squares, all.grad_dot + part.grad_dot};
  }
  return all;
}

// sigmoid(x) and sigmoid(-x), each to full precision.
DEVICE ptx::Float2 sigmoids(float x) {
  const float power = ptx::exp2((x < 0 ? x : -x) * kLog2E);
  const float larger = ptx::reciprocal(1 + power), smaller = power * larger;
  return x < 0 ? ptx::Float2{smaller, larger} : ptx::Float2{larger, smaller};
}

template <class Element, bool kBackward>
DEVICE void merge(const Parameters& p) {
  constexpr int kColumns = Piece<Element>::kColumns, kPieces = kMergeLaneColumns / kColumns;
  enum Row { kSource, kPrior, kGrad };
  const Team team(p);
  if (!team.has_work()) return;
  const auto slice_of = [&](const View& view, int64_t token) {
    return address_in(view, 0, token) + team.begin;
  };

  Piece<Element> query[kPieces] = {};
  float query_sums[kPieces][kColumns] = {};
  team.for_each_piece<kPieces>(
      [&](int i, int at) { query[i] = Piece<Element>::load(slice_of(p.queries, 0) + at); });
  float next_lse = float_in(p.prior_lse, 0, team.number);
  int parity = 0;

  const auto start = [&](int64_t token, int stage) {
    const auto fetch = [&](const View& view, Row row) {
      const uint32_t to = ptx::shared_address(team.staged(stage, row));
      const char* from = slice_of(view, token);
      team.for_each_piece<kPieces>([&](int, int at) { ptx::copy_async(to + at, from + at, true); });
    };
    fetch(p.blocks, kSource);
    fetch(p.prior, kPrior);
    if constexpr (kBackward) fetch(p.grad_out, kGrad);
  };
  team.for_each_token(start, [&](int64_t token, int stage) {
    const float lse = next_lse;
    next_lse = float_in(p.prior_lse, 0, lesser(token + p.all_teams, p.tokens - 1));
    const auto load = [&](Row row, int at) {
      return Piece<Element>::load(team.staged(stage, row) + at);
    };

    MergeSums sums = {};
    team.for_each_piece<kPieces>([&](int i, int at) {
      const Piece<Element> x = load(kSource, at);
#pragma unroll
      for (int j = 0; j < kColumns; ++j)
        sums.dot += query[i][j] * x[j], sums.squares += x[j] * x[j];
      if constexpr (kBackward) {
        const Piece<Element> prior = load(kPrior, at), g = load(kGrad, at);
#pragma unroll
        for (int j = 0; j < kColumns; ++j) sums.grad_dot += g[j] * (x[j] - prior[j]);
      }
    });
    sums = sum_team<kBackward>(p, team, sums, parity ^= 1);
    const float r = ptx::rsqrt(sums.squares * p.inverse_width + p.eps), logit = sums.dot * r;
    const ptx::Float2 weights = sigmoids(logit - lse);

    if constexpr (kBackward) {
      const float grad_logit = weights.x * weights.y * sums.grad_dot;
      const float c = grad_logit * r, own = -c * logit * r * p.inverse_width;
      if (team.member == 0 && lane_index() == 0) float_in(p.grad_prior_lse, 0, token) = -grad_logit;
      char *grad_source = slice_of(p.grad_blocks, token),
           *grad_prior = slice_of(p.grad_prior, token);
      team.for_each_piece<kPieces>([&](int i, int at) {
        const Piece<Element> x = load(kSource, at), g = load(kGrad, at);
        const auto of_source = [&](int j) {
          return weights.x * g[j] + c * query[i][j] + own * x[j];
        };
        Piece<Element>::of(of_source).store(grad_source + at);
        Piece<Element>::of([&](int j) { return weights.y * g[j]; }).store(grad_prior + at);
#pragma unroll
        for (int j = 0; j < kColumns; ++j) query_sums[i][j] += c * x[j];
      });
    } else {
      char* out = slice_of(p.out, token);
      team.for_each_piece<kPieces>([&](int, int at) {
        const Piece<Element> x = load(kSource, at), prior = load(kPrior, at);
        Piece<Element>::of([&](int j) {
          return weights.x * x[j] + weights.y * prior[j];
        }).store(out + at);
      });
    }
  });

  if constexpr (kBackward) {
    team.for_each_piece<kPieces>(
        [&](int i, int at) { team.store_query_sums<Element>(query_sums[i], 0, at); });
  }
}

}  // namespace residuals
