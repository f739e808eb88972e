// The gradients of q, k and the gates, from the products over V. With one gate in a head, the
// decays scale the matrices of pairs, and the paths are summed over the channels before any gate
// meets them.
//
// The derivative by a gate is the sum of the paths through it, each with its other gates. No path
// is added only to be taken off again, so a head that forgets quickly keeps all its digits.
#pragma once

#include "delta/backward/windows/products.cuh"
#include "delta/backward/windows/sums.cuh"
#include "gdn/backward/portable/decays.cuh"

namespace gdn::backward {

using windows::kKeys, windows::kQueries, windows::kWindowWarps;
using LaneTokens = float[4 * kBlocks];

// Each warp's part of the paths, for tokens 2 * lane and the next.
struct Parts {
  ptx::Float2 from_state[kWindowWarps][32];  // to a token, without their gates
  ptx::Float2 to_state[kWindowWarps][32];    // from a token, likewise
  float through[kWindowWarps];               // <S, G>
  ptx::Float2 between_tokens[2][windows::kPairBlocks][kBlock / 2];  // through a token's gate
};

struct Scratch {
  PerToken gates;
  ptx::Float2 derivatives[32];  // from the head's earlier slices
  union {
    Decays decays;
    Parts parts;
  };
};

DEVICE ptx::Float2 sum_over_rows(LaneTokens& sums, uint32_t lane) {
  windows::sum_over_rows<4 * kBlocks, 2>(sums, lane);
  return {sums[0], sums[1]};
}

class Paths : View {
  using Rounded = windows::Rounded<Element>;

 public:
  DEVICE Paths(const View& view, windows::Gradients& sums) : View(view), sums_(sums) {}

  DEVICE void follow(const windows::PairRow& pairs) {
    const ptx::Float2 between_tokens = decay_pairs(pairs);
    ptx::Float2 from_state = {}, to_state = {};
    float through = 0;
    if (has_channels()) {
      through = sum_over_lanes(sums_.through[0] + sums_.through[1]);
      decay_states(from_state, to_state);
    }
    ptx::sync_block();
    Parts& parts = scratch<Scratch>().parts;
    const int block = lane() / 8, pair = 2 * quarter() + lane() / 4 % 2;
    parts.from_state[warp][kBlock / 2 * block + pair] = from_state;
    parts.to_state[warp][kBlock / 2 * block + pair] = to_state;
    if (lane() == 0) parts.through[warp] = through;
    if (block <= pairs.row) {
      parts.between_tokens[pairs.side][windows::pair_block(pairs.row, block)][pair] =
          between_tokens;
    }
    if (has_channels()) add_pairs();
  }

 private:
  // The warp's blocks of Q K^T or K K^T.
  DEVICE void multiply_rows(Patch (&grams)[kBlocks], const windows::PairRow& pairs) const {
    const int blocks = (static_cast<int>(args.key_dim) - first_channel()) / 16;
    const auto rows = windows::Blocks::as_left(lane(), pairs.row);
    const auto columns = windows::Blocks::as_right(lane());
#pragma unroll
    for (int k = 0; k < windows::kSlice / 16; ++k) {
      if (k == 4 && blocks <= 4) break;
      Rounded own;
      rows.load(own.quarters, shared.rows[pairs.side][k / 4], 0, k % 4);
#pragma unroll
      for (int column = 0; column < kBlocks; ++column) {
        if (!pairs.has(column)) continue;
        portable::Operand keys;
        columns.load(keys.quarters, shared.rows[kKeys][k / 4], column, k % 4);
        own.add_to(grams[column], keys);
      }
    }
  }

  // Stores the warp's pairs with their decays, and the erasers' negated. Returns their part of the
  // gates' derivatives.
  DEVICE ptx::Float2 decay_pairs(const windows::PairRow& pairs) const {
    Scratch& own = scratch<Scratch>();
    Patch grams[kBlocks] = {};
    multiply_rows(grams, pairs);
    LaneTokens derivatives = {};
    float carried[2] = {};  // In a row's first lane: its paths from all earlier blocks.
#pragma unroll
    for (int column = 0; column < kBlocks; ++column) {
      if (!pairs.has(column)) continue;
      const Float4 gates = in_block(own.gates, column),
                   keys = in_block(shared.factors[kKeys], column);
      const float whole = gates.of[0] * gates.of[1] * gates.of[2] * gates.of[3];
      const float two_lanes = whole * ptx::shuffle_up(whole, 1);
      Patch decayed;
#pragma unroll
      for (int c = 0; c < 2; ++c) {
        const int token = pairs.token(c);
        const Float4 decays = own.decays.from_block(*this, token, column, pairs.side ? -1 : 1);
        const float reader = windows::of_token(shared.factors[pairs.side], token);
        float paths[4], sum = quarter() == 0 ? carried[c] : 0.0f;
#pragma unroll
        for (int n = 0; n < 4; ++n) {
          const float pair = pairs.blocks[column].at(c, n);
          decayed.at(c, n) = pair * decays.of[n];
          paths[n] = pair * reader * (grams[column].at(c, n) * keys.of[n]);
          sum = sum * gates.of[n] + paths[n];
        }
        const float one_back = ptx::shuffle_up(sum, 1);
        if (quarter() >= 1) sum += whole * one_back;
        const float two_back = ptx::shuffle_up(sum, 2);
        if (quarter() >= 2) sum += two_lanes * two_back;
        const float passed = ptx::shuffle_within<4>(sum, (quarter() + 3) % 4);
        sum = quarter() == 0 ? carried[c] : passed, carried[c] = passed;
#pragma unroll
        for (int n = 0; n < 4; ++n) {
          derivatives[4 * column + n] += decays.of[n] * sum;
          sum = sum * gates.of[n] + paths[n];
        }
      }
      pairs.store<Element>(shared, column, decayed);
    }
    return sum_over_rows(derivatives, lane());
  }

  // Takes the paths from S, those to G, and those from a token to itself. The erasers' sums join
  // the keys'.
  DEVICE void decay_states(ptx::Float2& from_state, ptx::Float2& to_state) {
    Decays& decays = scratch<Scratch>().decays;
    LaneTokens from = {}, to = {};
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const Patch q = scaled(kQueries, block), k = scaled(kKeys, block);
      queries_[block].take(q), keys_[block].take(k);
      const Float4 before = in_block(decays.far[0], block);
      const Float4 after = decays.from_block(*this, windows::kChunk - 1, block);
      const Float4 own = in_block(shared.diagonals[kQueries], block);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int c = i / 4, n = i % 4;
        float &query = sums_.queries[block].at(c, n), &key = sums_.keys[block].at(c, n);
        const float eraser = sums_.erasers[block].at(c, n);
        from[4 * block + n] += q.at(c, n) * query;
        from[4 * block + n] -= k.at(c, n) * eraser;
        to[4 * block + n] += k.at(c, n) * key;
        query = before.of[n] * query + own.of[n] * k.at(c, n);
        key = after.of[n] * key - before.of[n] * eraser + own.of[n] * q.at(c, n);
      }
    }
    from_state = sum_over_rows(from, lane()), to_state = sum_over_rows(to, lane());
  }

  DEVICE void add_pairs() {
#pragma unroll
    for (int row = kBlocks - 1; row >= 0; --row) {
#pragma unroll
      for (int column = 0; column < kBlocks; ++column) {
        if (column > row) continue;
        const auto to_readers = [&](windows::Side side) {
          return windows::load_pairs<false>(shared, lane(), side, row, column);
        };
        const auto to_keys = [&](windows::Side side) {
          return windows::load_pairs<true>(shared, lane(), side, row, column);
        };
        keys_[column].add_to(sums_.queries[row], to_readers(kQueries));
        keys_[column].add_to(sums_.keys[row], to_readers(kKeys));
        queries_[row].add_to(sums_.keys[column], to_keys(kQueries));
        keys_[row].add_to(sums_.keys[column], to_keys(kKeys));
      }
    }
    windows::add_to_sums<kBlocks>(*this, 0, sums_.queries, sums_.keys);
  }

  windows::Gradients& sums_;
  Rounded queries_[kBlocks] = {}, keys_[kBlocks] = {};
};

// By one warp, once all have left their parts: the derivatives by its `gates`, of tokens 2 * lane
// and the next.
DEVICE ptx::Float2 derivatives_of(const Parts& parts, const float (&gates)[2], int lane) {
  const auto add = [](ptx::Float2& sum, ptx::Float2 more) { sum.x += more.x, sum.y += more.y; };
  ptx::Float2 from = {}, to = {}, sums = {};
  float through = 0;
#pragma unroll
  for (int warp = 0; warp < kWindowWarps; ++warp) {
    add(from, parts.from_state[warp][lane]), add(to, parts.to_state[warp][lane]);
    through += parts.through[warp];
    const int row = warp % kBlocks, block = lane / 8;
    if (block > row) continue;
    add(sums, parts.between_tokens[warp / kBlocks][windows::pair_block(row, block)][lane % 8]);
  }
  const float first = gates[0], second = gates[1];
  const Affine before = of_other_lanes<1>({first * second, second * to.x + to.y}, lane);
  const Affine after =
      of_other_lanes<-1>({first * second, first * (from.x + second * from.y)}, lane);
  const float to_state = before.factor * through + before.term, from_state = from.y + after.term;
  return {
      sums.x + before.factor * (from.x + second * from_state) + second * after.factor * to_state,
      sums.y + before.factor * first * from_state + after.factor * (first * to_state + to.x)};
}

}  // namespace gdn::backward
