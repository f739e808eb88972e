// The first sweep of attend_blocks and of its backward pass: from a token's rows to its logits.
#pragma once

#include "residuals/portable/products.cuh"

namespace residuals {

// For the rows that a tile has past the last source. It is finite, so that 0 times it is 0.
constexpr float kNoLogit = -3e38f;

// Of a lane's piece i, from its first. It has two neighbours in each step.
DEVICE int piece_offset(int i) { return i / 2 * kStepBytes + i % 2 * kPieceBytes; }

// Leaves this warp's sums for one tile of queries and every tile of sources.
template <class Element, bool kBackward>
DEVICE void sum_slices(const Parameters& p, const Team& team, const Slices& sources,
                       const Slices& queries, const Slices& grads, int query_tile) {
  const int lane_offset = pair_index() * kPieceBytes;
  const int query = query_tile * kTileRows + quad_index();
  auto* sums = team.shared<TileSums<kBackward>>(p.shared.sums) + team.member * p.source_tiles;
#pragma unroll 1
  for (int tile = 0; tile < p.source_tiles; ++tile) {
    const char* x = sources.row(tile * kTileRows + quad_index()) + lane_offset;
    const char *w = queries.row(query) + lane_offset, *g = grads.row(query) + lane_offset;
    float dots[4] = {}, grad_dots[4] = {};
    const auto add_piece = [&](int offset, bool inside) {
      const auto load = [&](const char* row) {
        return inside ? Piece<Element>::load(row + offset) : Piece<Element>{};
      };
      const Piece<Element> source = load(x);
      add_dots(dots, load(w), source, source);
      if constexpr (kBackward) add_dots(grad_dots, load(g), source, source);
    };
    // The backward pass has no registers to spare for loads.
    constexpr int kSteps = kBackward ? 1 : 2, kBytes = kSteps * kStepBytes;
    int left = team.bytes;
#pragma unroll 1
    for (; left >= kBytes; left -= kBytes, x += kBytes, w += kBytes, g += kBytes) {
#pragma unroll
      for (int i = 0; i < 2 * kSteps; ++i) add_piece(piece_offset(i), true);
    }
#pragma unroll 1
    for (int i = 0; piece_offset(i) < left; ++i) {
      add_piece(piece_offset(i), lane_offset + piece_offset(i) < left);
    }
    pair_in(sums[tile].dots) = {dots[0], dots[1]};
    if (quad_index() / 2 * 2 == pair_index()) {  // the diagonal of source . source
      sums[tile].squares[quad_index()] = quad_index() % 2 ? dots[3] : dots[2];
    }
    if constexpr (kBackward) pair_in(sums[tile].grad_dots) = {grad_dots[0], grad_dots[1]};
  }
}

// A lane's entries for one tile of sources.
struct TileLogits {
  ptx::Float2 logits, inverse_rms, grad_dots;
};

// Adds up the team's sums, in the order of its warps.
template <bool kBackward>
DEVICE TileLogits gather_logits(const Parameters& p, const Team& team, int tile) {
  const auto add = [](ptx::Float2& sum, ptx::Float2 term) { sum.x += term.x, sum.y += term.y; };
  auto* sums = team.shared<TileSums<kBackward>>(p.shared.sums) + tile;
  ptx::Float2 dots = {}, squares = {}, grad_dots = {};
#pragma unroll 2
  for (int member = 0; member < p.team_warps; ++member, sums += p.source_tiles) {
    add(dots, pair_in(sums->dots));
    add(squares, pair_in(sums->squares));
    if constexpr (kBackward) add(grad_dots, pair_in(sums->grad_dots));
  }
  const ptx::Float2 scale = {ptx::rsqrt(squares.x * p.inverse_width + p.eps),
                             ptx::rsqrt(squares.y * p.inverse_width + p.eps)};
  const int source = tile * kTileRows + pair_index();
  return {{source < p.sources ? dots.x * scale.x : kNoLogit,
           source + 1 < p.sources ? dots.y * scale.y : kNoLogit},
          scale,
          grad_dots};
}

// The softmax of one query, whose logits a quad shares.
struct Softmax {
  float top = kNoLogit;

  DEVICE void see(ptx::Float2 logits) { top = ptx::maximum(top, ptx::maximum(logits.x, logits.y)); }

  DEVICE void share_top() {
    top = across_lanes<1, 4>(top, [](float a, float b) { return ptx::maximum(a, b); });
  }

  DEVICE ptx::Float2 powers(ptx::Float2 logits) const {
    return {ptx::exp2((logits.x - top) * kLog2E), ptx::exp2((logits.y - top) * kLog2E)};
  }
};

}  // namespace residuals
