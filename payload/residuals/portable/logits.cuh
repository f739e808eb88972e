// Generated from tools/kernels/residuals/portable/logits.cuh. Do not edit.
// The first sweep of attend_blocks and of its backward pass: from a token's rows to its logits.
#pragma once

#include "residuals/portable/products.cuh"

namespace residuals {

// For the rows that a tile has past the last source. It is finite, so that 0 times it is 0.
constexpr float kNoLogit = -3e38f;

// kFew is for the kernels in few.cuh, here and in the other steps that they share.
template <bool kFew>
DEVICE int source_tiles(const Parameters& p) {
  return kFew ? 1 : p.source_tiles;
}

// Leaves this warp's sums for one tile of queries and every tile of sources. If few fill only 2 or
// 4 of a tile's rows, its other rows take the next steps of those.
template <class Element, bool kBackward, bool kFew = false>
DEVICE void sum_slices(const Parameters& p, const Team& team, const Slices& sources,
                       const Slices& queries, const Slices& grads, int query_tile) {
  const int rows = kFew ? p.tile_rows : kTileRows;
  const int tiles = source_tiles<kFew>(p);
  const int row = rows == kTileRows ? quad_index() : quad_index() & (rows - 1);
  const int stride = kStepBytes * (rows == kTileRows ? 1 : rows == 4 ? 2 : 4);
  const int lane_offset = (quad_index() - row) * (stride / kTileRows) + pair_index() * kPieceBytes;
  // Of a lane's piece i, from its first. It has two neighbours in each step.
  const auto piece_offset = [&](int i) { return i / 2 * stride + i % 2 * kPieceBytes; };
  const int query = query_tile * kTileRows + row;
  auto* sums = team.shared<TileSums<kBackward>>(p.shared.sums) + team.member * tiles;
#pragma unroll 1
  for (int tile = 0; tile < tiles; ++tile) {
    const char* x = sources.row(tile * kTileRows + row) + lane_offset;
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
    constexpr int kSteps = kBackward ? 1 : 2;
    const int bytes = kSteps * stride;
    int left = team.bytes;
#pragma unroll 1
    for (; left >= bytes; left -= bytes, x += bytes, w += bytes, g += bytes) {
#pragma unroll
      for (int i = 0; i < 2 * kSteps; ++i) add_piece(piece_offset(i), true);
    }
#pragma unroll 1
    for (int i = 0; piece_offset(i) < left; ++i) {
      add_piece(piece_offset(i), lane_offset + piece_offset(i) < left);
    }
#pragma unroll
    for (int apart = 2; apart < kTileRows; apart *= 2) {  // Adds up the blocks on the diagonal.
      if (apart < rows) continue;
      const auto add_other = [&](float& sum) {
        sum += ptx::shuffle_xor(sum, 4 * apart + apart / 2);
      };
      for (float& sum : dots) add_other(sum);
      if constexpr (kBackward) add_other(grad_dots[0]), add_other(grad_dots[1]);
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
template <bool kBackward, bool kFew>
DEVICE TileLogits gather_logits(const Parameters& p, const Team& team, int tile) {
  const int tiles = source_tiles<kFew>(p);
  const auto add = [](ptx::Float2& sum, ptx::Float2 term) { sum.x += term.x, sum.y += term.y; };
  auto* sums = team.shared<TileSums<kBackward>>(p.shared.sums) + tile;
  ptx::Float2 dots = {}, squares = {}, grad_dots = {};
#pragma unroll 2
  for (int member = 0; member < p.team_warps; ++member, sums += tiles) {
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
