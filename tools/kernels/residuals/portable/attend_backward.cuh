// The backward pass of attend_blocks. For query w, source x, r = 1 / rms(x), weight P and the
// output's gradient g:
//
//   d logit = P (g . x - sum over sources of P g . x + d lse)        C = r d logit
//   d x     = sum over queries of (P g + C w - C logit r x / width)
//   d w     = sum over tokens and sources of C x
//
// The logits are computed again, which costs no memory traffic, so the forward pass saves nothing.
#pragma once

#include "residuals/portable/logits.cuh"

namespace residuals {

struct Factors {
  Table of_grads;    // P; at first, g . x
  Table of_queries;  // C; at first, the logits
};

// Leaves the factors for one tile of queries, and adds their part of each source's own factor.
template <bool kFew = false>
DEVICE void find_factors(const Parameters& p, const Team& team, int query_tile, float grad_lse) {
  const int tiles = source_tiles<kFew>(p);
  Factors* factors = team.shared<Factors>(p.shared.tables) + query_tile * tiles;
  SourceScales* scales = team.shared<SourceScales>(p.shared.scales);
  Softmax softmax;
#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    const TileLogits found = gather_logits<true, kFew>(p, team, tile);
    softmax.see(pair_in(factors[tile].of_queries) = found.logits);
    pair_in(factors[tile].of_grads) = found.grad_dots;
    if (quad_index() == 0) pair_in(scales[tile].inverse_rms) = found.inverse_rms;
  }
  softmax.share_top();
  ptx::sync_warp();
  float total = 0, mean = 0;
#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    const ptx::Float2 powers = softmax.powers(pair_in(factors[tile].of_queries));
    const ptx::Float2 grad_dots = pair_in(factors[tile].of_grads);
    total += powers.x + powers.y;
    mean += powers.x * grad_dots.x + powers.y * grad_dots.y;
  }
  float share = ptx::reciprocal(sum_lanes<1, 4>(total));
  mean = sum_lanes<1, 4>(mean) * share;
  if (query_tile * kTileRows + quad_index() >= p.query_count) share = 0;
#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    ptx::Float2 &of_grads = pair_in(factors[tile].of_grads),
                &of_queries = pair_in(factors[tile].of_queries);
    const ptx::Float2 logits = of_queries, grad_dots = of_grads, powers = softmax.powers(logits);
    const ptx::Float2 r = pair_in(scales[tile].inverse_rms);
    const ptx::Float2 weights = of_grads = {powers.x * share, powers.y * share};
    const ptx::Float2 c = of_queries = {weights.x * (grad_dots.x - mean + grad_lse) * r.x,
                                        weights.y * (grad_dots.y - mean + grad_lse) * r.y};
    const ptx::Float2 sums = {sum_lanes<4>(c.x * logits.x), sum_lanes<4>(c.y * logits.y)};
    if (quad_index() == 0) {
      ptx::Float2& own = pair_in(scales[tile].own);
      const ptx::Float2 before = query_tile ? own : ptx::Float2{};
      own = {before.x - sums.x * r.x * p.inverse_width, before.y - sums.y * r.y * p.inverse_width};
    }
  }
}

// A warp's slice of its team's sum of d w. An item is one step of one tile of queries. The first
// few stay in registers; the others are added to the workspace token by token, where L2 holds them.
template <class Element>
class QuerySums {
 public:
  DEVICE QuerySums(const Parameters& p, const Team& team) : p_(p), team_(team) {}

  DEVICE void add(const Slices& sources, bool first_token) {
    Item item;
#pragma unroll
    for (int held = 0; held < kHeld; ++held, advance(item)) {
      if (item.tile == p_.query_tiles) return;
      Terms terms = terms_of(sources, item);
#pragma unroll
      for (int i = 0; i < 2 * kColumns; ++i) {
        held_[held][i / kColumns][i % kColumns] += terms.at(0, i / kColumns, i % kColumns);
      }
    }
#pragma unroll 1
    for (; item.tile < p_.query_tiles; advance(item)) {
      Terms terms = terms_of(sources, item);
      write(item, !first_token, [&](int row, int column) { return terms.at(0, row, column); });
    }
  }

  DEVICE void finish() {
    Item item;
#pragma unroll
    for (int held = 0; held < kHeld; ++held, advance(item)) {
      write(item, false, [&](int row, int column) { return held_[held][row][column]; });
    }
  }

 private:
  using Terms = Mixture<Element, 1>;
  static constexpr int kColumns = Terms::kColumns, kHeld = sizeof(Element) == 2 ? 5 : 4;

  struct Item {
    int tile = 0, step = 0;
  };

  DEVICE void advance(Item& item) const {
    if (++item.step * kStepBytes >= team_.bytes) item = {item.tile + 1, 0};
  }

  DEVICE Terms terms_of(const Slices& sources, Item item) const {
    Factors* factors = team_.shared<Factors>(p_.shared.tables) + item.tile * p_.source_tiles;
    Terms terms(item.step, team_.bytes);
#pragma unroll 1
    for (int tile = 0; tile < p_.source_tiles; ++tile) {
      terms.add(sources, tile, pair_in(factors[tile].of_queries));
    }
    return terms;
  }

  template <class Value>
  DEVICE void write(Item item, bool add, Value value) const {
    const Terms place(item.step, team_.bytes);
    const int query = item.tile * kTileRows + pair_index();
    float* even = p_.query_sums + (int64_t{team_.number} * p_.query_count + query) * p_.width +
                  (team_.begin + place.offset()) / sizeof(Element);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      if (query + row >= p_.query_count || !place.inside(0)) return;
      auto* pieces = ptx::in_global_memory(reinterpret_cast<Piece<float>*>(even + row * p_.width));
      Piece<float> before[kColumns / 4];
#pragma unroll
      for (int i = 0; i < kColumns / 4; ++i) before[i] = add ? pieces[i] : Piece<float>{};
#pragma unroll
      for (int i = 0; i < kColumns / 4; ++i) {
        pieces[i] = Piece<float>::of([&](int j) { return before[i][j] + value(row, 4 * i + j); });
      }
    }
  }

  const Parameters& p_;
  const Team& team_;
  float held_[kHeld][2][kColumns] = {};
};

template <class Element>
DEVICE void attend_backward(const Parameters& p) {
  const Team team(p, true);
  const Slices queries = team.load_queries();
  if (!team.has_work()) return;
  QuerySums<Element> query_sums(p, team);

  const auto start = [&](int64_t token, int stage) {
    team.fetch(p.blocks, p.sources, token, stage, 0);
    team.fetch(p.grad_out, p.query_count, token, stage, p.sources);
  };
  team.for_each_token(start, [&](int64_t token, int stage) {
    const Slices sources = team.slices(p.blocks, p.sources, token, stage, 0);
    const Slices grads = team.slices(p.grad_out, p.query_count, token, stage, p.sources);
#pragma unroll 1
    for (int query_tile = 0; query_tile < p.query_tiles; ++query_tile) {
      const int query = lesser(query_tile * kTileRows + quad_index(), p.query_count - 1);
      const float grad_lse = team.leads() ? float_in(p.grad_lse, query, token) : 0;
      sum_slices<Element, true>(p, team, sources, queries, grads, query_tile);
      team.sync();
      if (team.leads()) find_factors(p, team, query_tile, grad_lse);
      team.sync();
    }

    char* grad_blocks = address_in(p.grad_blocks, 0, token) + team.begin;
#pragma unroll 1
    for (int tile = 0; tile < p.source_tiles; ++tile) {
      const ptx::Float2 own = pair_in(team.shared<SourceScales>(p.shared.scales)[tile].own);
#pragma unroll 1
      for (int step = 0; step * kStepBytes < team.bytes; ++step) {
        Mixture<Element, 1> mixture(step, team.bytes);
        const Factors* factors = team.shared<Factors>(p.shared.tables) + tile;
#pragma unroll 1
        for (int from = 0; from < p.query_tiles; ++from, factors += p.source_tiles) {
          mixture.add(grads, from, transposed_pair_in(factors->of_grads));
          mixture.add(queries, from, transposed_pair_in(factors->of_queries));
        }
        mixture.add_own(sources, tile, own);
        mixture.store(grad_blocks, p.grad_blocks.row_stride, p.sources, tile);
      }
    }
    query_sums.add(sources, token == team.number);
  });
  query_sums.finish();
}

}  // namespace residuals
