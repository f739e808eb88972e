// Generated from tools/kernels/attention/cpu/strip.h. Do not edit.
// A task keeps a strip of a few dozen rows of one side, and reads the other side in blocks.
//
// The strip lies across the lanes of the vectors, so nothing is summed or compared across lanes.
#pragma once

#include <algorithm>

#include "attention/checks.h"
#include "attention/cpu/sequences.h"
#include "cpu/rows.h"

namespace attention::cpu {

constexpr int kVectors = kVectorRegisters == 32 ? 4 : 3;
constexpr int kStripRows = kVectors * kLanes;
constexpr int kBlockRows = 32;
constexpr int kRowVectors = vectors_for(kMaxHeadSize);
constexpr int kTogether = 4;  // lines of a product that are summed at once
static_assert(kBlockRows % kTogether == 0 && kLanes % kTogether == 0);

using Line = Floats[kVectors];  // a number for each of the strip's rows

// As many lines as a product with this head size adds to.
inline void clear(Line* lines, int size) {
  std::memset(lines, 0, vectors_for(size) * kLanes * sizeof(Line));
}

// out[i] += the sum over j of a[i * line_step + j * depth_step] * b[j]
[[gnu::noinline]] inline void add_product(Line* out, int lines, const float* a, int line_step,
                                          int depth_step, const Line* b, int depth) {
  for (int first = 0; first < lines; first += kTogether, a += kTogether * line_step) {
    Line sums[kTogether] = {};
    for (int j = 0; j < depth; ++j) {
#pragma GCC unroll 16
      for (int n = 0; n < kTogether * kVectors; ++n) {
        const int i = n / kVectors, v = n % kVectors;
        sums[i][v] += a[i * line_step + j * depth_step] * b[j][v];
      }
    }
#pragma GCC unroll 16
    for (int n = 0; n < kTogether * kVectors; ++n) {
      out[first + n / kVectors][n % kVectors] += sums[n / kVectors][n % kVectors];
    }
  }
}

class Strip {
 public:
  Strip(const Side& side, int64_t first, const Side& other)
      : side_(side), first_(first), rows_(std::min<int64_t>(kStripRows, side.rows() - first)) {
    for (int row = 0; row < rows_; ++row) partners_[row] = side.partners(first + row, other);
  }

  int rows() const { return rows_; }
  int64_t first() const { return first_; }
  bool has_partners(int row) const { return partners_[row].begin < partners_[row].end; }

  // Calls visit(first, count) for each block of the other side. Every row in it meets the strip.
  template <class Visit>
  void for_each_block(Visit visit) const {
    const int64_t end = partners_[rows_ - 1].end;
    for (int64_t first = partners_[0].begin; first < end; first += kBlockRows) {
      visit(first, static_cast<int>(std::min<int64_t>(kBlockRows, end - first)));
    }
  }

  // Gives a value to the pairs that do not meet, in the lines of a block.
  void mask(Line* lines, int64_t first, int count, float value) const {
    if (partners_[rows_ - 1].begin <= first && first + count <= partners_[0].end) return;
    for (int row = 0; row < rows_; ++row) {
      const int begin = clamped(partners_[row].begin - first, 0, count);
      const int end = clamped(partners_[row].end - first, 0, count);
      for (int i = 0; i < begin; ++i) scalars(lines[i])[row] = value;
      for (int i = end; i < count; ++i) scalars(lines[i])[row] = value;
    }
  }

  // One line for each of the tensor's channels.
  void load(Line* lines, const Tensor<3>& tensor, int size) const {
    clear(lines, size);
    for (int row = 0; row < rows_; ++row) {
      Floats values[kRowVectors];
      side_.row_in(tensor, first_ + row, size).load(values);
      for (int d = 0; d < size; ++d) scalars(lines[d])[row] = scalars(values)[d];
    }
  }

  // A row that meets no other is zeros, whatever its lanes hold.
  void store(const Line* lines, const Tensor<3>& tensor, int size) const {
    for (int row = 0; row < rows_; ++row) {
      Floats values[kRowVectors] = {};
      for (int d = 0; d < size && has_partners(row); ++d) {
        scalars(values)[d] = scalars(lines[d])[row];
      }
      side_.row_in(tensor, first_ + row, size).store(values);
    }
  }

 private:
  const Side side_;
  const int64_t first_;
  const int rows_;
  Span partners_[kStripRows];
};

class Block {
 public:
  // row_at(i) is the block's Row i. One with no data is zeros.
  template <class RowAt>
  void load(int count, int size, RowAt row_at) {
    count_ = count, size_ = size;
    // Rows of zeros follow, until the products have whole groups of lines.
    for (int i = 0; i < count || i % kTogether != 0; ++i) {
      Floats* values = values_ + i * step() / kLanes;
      if (const Row row = i < count ? row_at(i) : Row{}; row.data) {
        row.load(values);
      } else {
        std::memset(values, 0, vectors_for(size) * sizeof(Floats));
      }
    }
  }

  // Adds, for each of its rows, the dot products with the strip's.
  void add_dots(Line* pairs, const Line* channels) const {
    add_product(pairs, count_, scalars(values_), step(), 1, channels, size_);
  }

  // Adds its rows to the strip's, with a weight for each pair.
  void add_weighted(Line* channels, const Line* pairs) const {
    add_product(channels, size_, scalars(values_), 1, step(), pairs, count_);
  }

 private:
  // Between rows. The spare vector spreads a column over the cache's sets.
  int step() const { return (vectors_for(size_) + 1) * kLanes; }

  int count_, size_;
  Floats values_[kBlockRows * (kRowVectors + 1)];
};

}  // namespace attention::cpu
