// Generated from tools/kernels/residuals/portable/products.cuh. Do not edit.
// The two products of attend_blocks, on tensor cores, for tiles of 8 rows.
//
// With 8 sources and 8 queries, plain multiply-adds would take longer than the memory does. No
// operand is rounded to the storage format: an fp32 number goes in as two TF32 numbers.
//
// A step is 8 pieces of each row. In shared memory rows lie 16 bytes past a multiple of 128 apart,
// so that neither product's loads conflict.
#pragma once

#include "ptx/matrix.cuh"
#include "residuals/portable/team.cuh"

namespace residuals {

// In a table, a lane has the two entries of row `quad_index()` from column `pair_index()` on.
DEVICE int quad_index() { return lane_index() >> 2; }
DEVICE int pair_index() { return (lane_index() & 3) * 2; }

DEVICE ptx::Float2& pair_in(float (&row)[kTileRows]) {
  return reinterpret_cast<ptx::Float2&>(row[pair_index()]);
}

DEVICE ptx::Float2& pair_in(Table& table) { return pair_in(table.at[quad_index()]); }

DEVICE ptx::Float2 transposed_pair_in(const Table& table) {
  return {table.at[pair_index()][quad_index()], table.at[pair_index() + 1][quad_index()]};
}

struct Split {
  uint32_t high, low;  // The tensor cores ignore the last 13 bits of `low`.

  DEVICE Split(float x) : high((ptx::to_bits(x) + 0x1000) & ~0x1fffu) {
    // A NaN's bits may wrap around in `high`, and then it comes through here.
    low = ptx::to_bits(x - ptx::from_bits(high));
  }
};

// d += a b for m16n8k8. With kExact, `a` is exact in TF32, as both 16-bit formats are.
template <bool kExact>
DEVICE void add_product(float (&d)[4], const float (&a)[4], Split b0, Split b1) {
  uint32_t high[4], low[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    high[i] = kExact ? ptx::to_bits(a[i]) : Split(a[i]).high;
    low[i] = Split(a[i]).low;
  }
  if constexpr (!kExact) ptx::mma_tf32(d, low, b0.high, b1.high);
  ptx::mma_tf32(d, high, b0.low, b1.low);
  ptx::mma_tf32(d, high, b0.high, b1.high);
}

// Quad i brings pieces of row i of three tiles. A lane's d[0] and d[1] gain its entries of the
// table of upper . right, and d[2] and d[3] those of lower . right.
template <class Element>
DEVICE void add_dots(float (&d)[4], Piece<Element> upper, Piece<Element> lower,
                     Piece<Element> right) {
  if constexpr (sizeof(Element) == 2) {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      const uint32_t a[4] = {upper.words[i], lower.words[i], upper.words[i + 1],
                             lower.words[i + 1]};
      ptx::mma<Element>(d, a, right.words[i], right.words[i + 1]);
    }
  } else {
    float own[4] = {};  // Tensor cores truncate their sums, which a long chain would show in fp32.
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      const float a[4] = {upper[i], lower[i], upper[i + 1], lower[i + 1]};
      add_product<false>(own, a, right[i], right[i + 1]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) d[i] += own[i];
  }
}

// Weighted sums of rows, for kSteps steps. In each step a lane has piece `quad_index()` of two rows
// from `pair_index()` on, both of what goes in and of what comes out.
template <class Element, int kSteps>
class Mixture {
 public:
  static constexpr int kColumns = Piece<Element>::kColumns;

  // From step `first` of a slice of `bytes`.
  DEVICE Mixture(int first, int bytes)
      : offset_(first * kStepBytes + quad_index() * kPieceBytes), bytes_(bytes) {}

  // Row i gains table[i][j] times row j of a tile. `weights` are the lane's pair in that table.
  DEVICE void add(const Slices& rows, int tile, ptx::Float2 weights) {
    const int index = tile * kTileRows + pair_index();
    const char *even = rows.row(index), *odd = rows.row(index + 1);
    Piece<Element> x[kSteps], y[kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) x[step] = load(even, step), y[step] = load(odd, step);
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int i = 0; i < kColumns; i += 2) {
        const float a[4] = {x[step][i], x[step][i + 1], y[step][i], y[step][i + 1]};
        add_product<sizeof(Element) == 2>(sums_[step][i / 2], a, weights.x, weights.y);
      }
    }
  }

  // Each row gains a multiple of the same row of a tile.
  DEVICE void add_own(const Slices& rows, int tile, ptx::Float2 factors) {
    for_each_piece([&](int step, int row) {
      const Piece<Element> x = load(rows.row(tile * kTileRows + pair_index() + row), step);
#pragma unroll
      for (int i = 0; i < kColumns; ++i) at(step, row, i) += (row ? factors.y : factors.x) * x[i];
    });
  }

  // To a tile of the `count` slices that start at `first`.
  DEVICE void store(char* first, int64_t pitch, int count, int tile) {
    const int index = tile * kTileRows + pair_index();
    char* even = first + index * pitch + offset_;
    for_each_piece([&](int step, int row) {
      const auto piece = Piece<Element>::of([&](int i) { return at(step, row, i); });
      if (index + row < count && inside(step)) piece.store(even + row * pitch + step * kStepBytes);
    });
  }

  DEVICE bool inside(int step) const { return offset_ + step * kStepBytes < bytes_; }
  DEVICE int offset() const { return offset_; }

  DEVICE float& at(int step, int row, int column) {
    return sums_[step][column / 2][column % 2 * 2 + row];
  }

 private:
  template <class Visit>
  static DEVICE void for_each_piece(Visit visit) {
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) visit(i % kSteps, i / kSteps);
  }

  DEVICE Piece<Element> load(const char* row, int step) const {
    return inside(step) ? Piece<Element>::load(row + offset_ + step * kStepBytes)
                        : Piece<Element>{};
  }

  int offset_, bytes_;
  float sums_[kSteps][kColumns / 2][4] = {};
};

}  // namespace residuals
