// How states and transitions lie in the workspace: in the order of the registers that they leave
// and enter, so that a warp always moves whole lines.
#pragma once

#include "common/tile.cuh"
#include "gdn/hopper/parameters.h"

namespace gdn {

using StateRows = float[kHeadDim / 2];

// 16 rows of a state, in blocks of 8 columns. A block holds rows 0 and 8 as pairs, column by
// column, then rows 2, 4, 6, 1, 3, 5 and 7 in the same way. That suits transposed accumulators too.
struct StoredRows {
  Float4 blocks[kHeadDim / 8][32];

  // This lane's four: two neighbouring columns of rows lane / 4 and 8 further down.
  DEVICE Float4& own(int block) {
    const uint32_t lane = ptx::opaque(lane_index());
    return blocks[block][lane / 4 % 2 * 16 + lane / 8 * 4 + lane % 4];
  }
};

// The place among a lane's four accumulators of each of those four, and the other way round.
DEVICE constexpr int swapped(int i) { return i % 2 * 2 + i / 2; }

DEVICE StoredRows* stored_state(const LaunchPlan& plan, int index) {
  return reinterpret_cast<StoredRows*>(ptx::in_global_memory(plan.states)) +
         int64_t{index} * kStateWarps;
}

template <bool kStore>
DEVICE void move_stored(StateRows& rows, StoredRows& stored) {
#pragma unroll
  for (int block = 0; block < kHeadDim / 8; ++block) {
    Float4 four;
    if constexpr (!kStore) four = stored.own(block);
    for (int i = 0; i < 4; ++i) {
      if constexpr (kStore) four.of[i] = rows[4 * block + swapped(i)];
      else rows[4 * block + swapped(i)] = four.of[i];
    }
    if constexpr (kStore) stored.own(block) = four;
  }
}

// The same for accumulators whose rows are the state's columns, from `first_column` on, and which
// hold `unit` times its entries.
template <bool kStore>
DEVICE void move_transposed(StateRows& columns, StoredRows* state, int first_column, float unit) {
  struct alignas(8) Pair {
    float upper, lower;
  };
  const uint32_t lane = ptx::opaque(lane_index());
  Pair* first = reinterpret_cast<Pair*>(state->blocks[first_column / 8]) + lane % 4 * 8 + lane / 4;
#pragma unroll
  for (int i = 0; i < kHeadDim / 4; ++i) {
    Pair& stored = first[i / 4 * sizeof(StoredRows) / sizeof(Pair) + i % 4 * 32];
    float &upper = columns[i / 4 * 8 + i % 4], &lower = columns[i / 4 * 8 + i % 4 + 4];
    if constexpr (kStore) {
      stored = {upper * (1 / unit), lower * (1 / unit)};
    } else {
      const Pair loaded = stored;
      upper = loaded.upper * unit;
      lower = loaded.lower * unit;
    }
  }
}

// Powers of two that bring a magnitude near the top of fp16's range, and back.
struct Scale {
  float back, forth;

  DEVICE explicit Scale(float largest) {
    const uint32_t exponent = greater(ptx::to_bits(largest) >> 23, 15u) - 14;
    back = ptx::from_bits(exponent << 23);
    forth = ptx::from_bits((254 - exponent) << 23);
  }
};

// M, in the place of a state. All but its diagonal is in fp16, with a scale for each 16 columns.
struct StoredTransition {
  Tile::Piece fragments[kStateWarps][kHeadDim / 16][32];  // of M^T
  float diagonal[kHeadDim];
  float scales[kStateWarps];

  // From a warp's rows of `unit` times M^T.
  DEVICE void store(StateRows& m, int first_row, float unit) {
    const uint32_t lane = ptx::opaque(lane_index());
    const int warp = first_row / 16, own = lane / 4 - lane % 4 * 2;
    float upper = 0.0f, lower = 0.0f, largest = 0.0f;
#pragma unroll
    for (int i = 0; i < kHeadDim / 2; ++i) {
      const bool on_diagonal = i % 8 / 2 % 3 == 0 && i / 8 == warp && i % 2 == own;
      if (on_diagonal) (i % 8 < 2 ? upper : lower) = m[i];
      if (on_diagonal) m[i] = 0.0f;
      largest = ptx::maximum(largest, ptx::magnitude(m[i]));
    }
    const Scale scale(ptx::from_bits(ptx::warp_max(ptx::to_bits(largest))));
    for (float& entry : m) entry *= scale.forth;
#pragma unroll
    for (int column = 0; column < kHeadDim / 16; ++column) {
      Tile::Piece piece;
      pack_fragment<ptx::Fp16>(piece.pairs, m, column);
      fragments[warp][column][lane] = piece;
    }
    if (own == 0 || own == 1) {
      diagonal[first_row + lane / 4] = upper * (1 / unit);
      diagonal[first_row + lane / 4 + 8] = lower * (1 / unit);
    }
    if (lane == 0) scales[warp] = scale.back * (1 / unit);
  }
};

DEVICE StoredTransition& stored_transition(const LaunchPlan& plan, int cut_state) {
  const int index = cut_state + plan.first_transition - plan.first_cut_state;
  return *reinterpret_cast<StoredTransition*>(stored_state(plan, index));
}

}  // namespace gdn
