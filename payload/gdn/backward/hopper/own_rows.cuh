// Generated from tools/kernels/gdn/backward/hopper/own_rows.cuh. Do not edit.
// A warp's 16 tokens of a window, which are the rows of its accumulators. A lane has two of them.
#pragma once

#include "delta/row_norms.cuh"
#include "gdn/backward/hopper/shared.cuh"

namespace gdn::backward {

using GradientRows = float[kHeadDim / 2];

// A lane's share of its two rows' sums.
struct RowSums {
  float with_states;  // joined: what a row read, and what it wrote
  RowFactors pairs;
  RowFactors beta;        // the gradient, from all the terms that contain beta
  RowFactors beta_times;  // dv . u, which is beta times that gradient
};

template <class Element>
struct OwnRows {
  WindowStorage& shared;
  const WindowParameters& parameters;
  int half, warp;
  // The shuffle keeps ptxas from reading the thread's index again at each use, which is slow.
  uint32_t lane = ptx::shuffle(lane_index(), lane_index());

  // The lane's upper row in a block of 64 x 64, less its first column.
  DEVICE int diagonal() const { return 16 * warp + ptx::opaque(lane) / 4 - lane % 4 * 2; }

  // Calls visit(lower, an accumulator of such a block, whether it lies on the diagonal), for those
  // that may.
  template <class Visit>
  DEVICE void near_diagonal(float (&block)[32], Visit visit) const {
    const int own = diagonal();
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      for (int lower = 0; lower < 2; ++lower) {
        visit(lower, block[i / 2 * 8 + 6 * lower + i % 2], i / 2 * 16 + i % 2 == own);
      }
    }
  }

  // Zeros in the lanes that have none of it.
  DEVICE void read_diagonal(RowFactors& entries, float (&block)[32]) const {
    entries[0] = entries[1] = 0.0f;
    near_diagonal(block, [&](int lower, float entry, bool on) {
      if (on) entries[lower] = entry;
    });
  }

  DEVICE const Tile (&tiles(int operand, int of_half) const)[2] {
    return ptx::shared_element(&shared.operands[0][0], 2 * operand + of_half);
  }

  DEVICE ColumnVector& vector(int which, int of_half) const {
    return ptx::shared_element(&shared.vectors[0][0], 2 * which + of_half);
  }

  DEVICE float own(int which, int lower) const {
    return vector(which, half).own_rows(warp, lane)[2 * lower];
  }

  DEVICE float own_beta(int lower) const { return own(kWriters, lower) * own(kReaders, lower); }
  DEVICE float last_log() const { return vector(kLogs, 1)[kChunk - 1]; }

  // In fp16 the rows have been rescaled by their norms' powers of two.
  DEVICE static float rest_of(float norm) { return is_bf16(Element{}) ? norm : mantissa(norm); }

  DEVICE float factor_of(int reader) const { return reader == kQueries ? parameters.scale : -1.0f; }

  // Sums over a row's four lanes take two of these. Bit 2 picks a lane's row, and bit 1 its sum.
  DEVICE float join(float low, float high, int bit) const {
    return (lane & bit ? high : low) + ptx::shuffle_xor(lane & bit ? low : high, bit);
  }

  // Calls visit(the index of two accumulators, their entries of an operand's rows), for the tile of
  // columns that is `first`, or from it on.
  template <int kSums, class Visit>
  DEVICE void for_own_pairs(int operand, int first, Visit visit) const {
    const Strip strip(tiles(operand, half), warp);
#pragma unroll
    for (int column = 0; column < kSums / 8; ++column) {
      Fragment block;
      strip.load(block, 4 * first + column);
#pragma unroll
      for (int i = 0; i < 4; ++i) visit(8 * column + 2 * i, ptx::unpack<Element>(block[i]));
    }
  }

  template <int kSums>
  DEVICE void dot_rows(RowFactors& dots, const float (&sums)[kSums], int operand,
                       int first = 0) const {
    for_own_pairs<kSums>(operand, first, [&](int i, ptx::Float2 row) {
      dots[i / 2 % 2] += sums[i] * row.x;
      dots[i / 2 % 2] += sums[i + 1] * row.y;
    });
  }
};

}  // namespace gdn::backward
