// Generated from tools/kernels/delta/steps/tiles.cuh. Do not edit.
// A lane's part of a state through a step of several tokens, and its ways to and from memory.
//
// Each has the columns that the one-token kernels give a lane on an fp32 pool, and so their bits.
#pragma once

#include "delta/steps/wide_row.cuh"

namespace delta::steps {

// WideRow's interface at head size 128.
struct HeadRow {
  Columns at;

  DEVICE float partial_dot(const HeadRow& other) const { return steps::partial_dot(at, other.at); }
  DEVICE float normaliser(bool l2norm) const { return steps::normaliser(at, l2norm); }
};

template <int kCount>
struct HeadTile {
  using Row = HeadRow;
  static constexpr int kRows = kCount, kColumns = kLaneColumns;

  int lane, columns;

  DEVICE int column(int i) const { return RowPart<Fp32, 4>::column(i, lane); }

  // Returns a function that gives the row, so that the load need not be waited for here.
  template <class Element>
  DEVICE auto fetch_input(const Element* row, int) const {
    RowPart<Element, 4> stored;
    stored.load(reinterpret_cast<const char*>(row), lane);
    return [stored]() mutable {
      Row key;
      stored.widen(key.at);
      return key;
    };
  }
};

// Stochastic rounding takes registers that are worth a block on each SM, so it is optional.
template <class State, int kCount, bool kRounds = false>
struct DenseTile : HeadTile<kCount> {
  using Stored = RowPart<State, 4>;
  static constexpr bool kMayRound = kRounds, kHasPasses = true;

  static DEVICE int64_t row_stride(const Pool&) { return kHeadSize * sizeof(State); }
  static DEVICE void widen(HeadRow& row, Stored& stored) { stored.widen(row.at); }
  DEVICE void fetch(Stored& stored, char* row, const Pool&) const { stored.load(row, this->lane); }

  DEVICE void store(HeadRow& row, char* target, const Pool&) const {
    Stored stored;
    stored.narrow(row.at);
    stored.store(target, this->lane);
  }
};

template <int kCount>
struct StridedTile : HeadTile<kCount> {
  using Stored = HeadRow;
  static constexpr bool kMayRound = true, kHasPasses = false;

  static DEVICE int64_t row_stride(const Pool& pool) { return pool.row_stride; }
  static DEVICE void widen(HeadRow& row, Stored& stored) { row = stored; }

  DEVICE void fetch(Stored& stored, char* row, const Pool& pool) const {
    visit_state_format(pool.dtype, [&](auto format) {
      RowPart<decltype(format), 4> part;
      part.gather(row, this->lane, pool.column_stride);
      part.widen(stored.at);
    });
  }

  DEVICE void store(HeadRow& row, char* target, const Pool& pool) const {
    visit_state_format(pool.dtype, [&](auto format) {
      RowPart<decltype(format), 4> part;
      part.narrow(row.at);
      part.scatter(target, this->lane, pool.column_stride);
    });
  }
};

template <int kCount>
struct AnySizeTile {
  using Row = WideRow;
  using Stored = WideRow;
  static constexpr int kRows = kCount, kColumns = kMostHeadSize / kRowLanes;
  static constexpr bool kMayRound = true, kHasPasses = false;

  int lane, columns;

  DEVICE int column(int i) const { return i * kRowLanes + lane; }
  static DEVICE int64_t row_stride(const Pool& pool) { return pool.row_stride; }
  static DEVICE void widen(WideRow& row, Stored& stored) { row = stored; }

  template <class Element>
  DEVICE auto fetch_input(const Element* row, int size) const {
    WideRow key;
    key.load<Element>(reinterpret_cast<const char*>(row + lane), kRowLanes * sizeof(Element),
                      size / kRowLanes);
    return [key] { return key; };
  }

  DEVICE void fetch(Stored& stored, char* row, const Pool& pool) const {
    move_wide_row<false>(stored, row + lane * pool.column_stride, pool, columns);
  }

  DEVICE void store(WideRow& row, char* target, const Pool& pool) const {
    move_wide_row<true>(row, target + lane * pool.column_stride, pool, columns);
  }
};

// The sums over a group's lanes of kRows values. Lane l gets that of value l % kRows, with the bits
// of sum_over_lanes and a third of its shuffles.
template <int kRows>
DEVICE float sum_rows(float (&values)[kRows]) {
  const int lane = lane_index();
#pragma unroll
  for (int bit = 1; bit < kRows; bit *= 2) {
#pragma unroll
    for (int i = 0; i < kRows / (2 * bit); ++i) {
      const float even = values[2 * i], odd = values[2 * i + 1];
      values[i] = (lane & bit ? odd : even) + ptx::shuffle_xor(lane & bit ? even : odd, bit);
    }
  }
#pragma unroll
  for (int bit = kRows; bit < kRowLanes; bit *= 2) values[0] += ptx::shuffle_xor(values[0], bit);
  return values[0];
}

}  // namespace delta::steps
