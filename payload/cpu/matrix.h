// Generated from tools/kernels/cpu/matrix.h. Do not edit.
// Small fp32 matrices whose rows are whole vectors, with their products and transposes.
#pragma once

#include <algorithm>
#include <memory>
#include <utility>

#include "cpu/simd.h"

namespace cpu {

// The left factor of a product. It is read one float at a time, so it may be a transpose.
struct Factor {
  const float* data;
  int row_step, column_step;
};

constexpr int padded(int count) { return vectors_for(count) * kLanes; }

// A new one holds no values. In a product or a transpose, the count of rows must be `padded` too.
class Matrix {
 public:
  Matrix(int rows, int columns)
      : rows_(rows), vectors_(vectors_for(columns)), data_(new Vector[rows_ * vectors_]) {}

  int rows() const { return rows_; }
  int vectors() const { return vectors_; }  // in a row
  int size() const { return rows_ * vectors_; }

  Floats* operator[](int row) { return &data_[row * vectors_].floats; }
  const Floats* operator[](int row) const { return &data_[row * vectors_].floats; }
  float& operator()(int row, int column) { return scalars((*this)[row])[column]; }
  float operator()(int row, int column) const { return scalars((*this)[row])[column]; }

  operator Factor() const { return {scalars((*this)[0]), vectors_ * kLanes, 1}; }
  Factor transposed() const { return {scalars((*this)[0]), 1, vectors_ * kLanes}; }

  void clear() { std::memset(data_.get(), 0, sizeof(Floats) * size()); }

 private:
  struct Vector {
    Floats floats;
  };

  int rows_, vectors_;
  std::unique_ptr<Vector[]> data_;
};

inline float dot(const Floats* a, const Floats* b, int vectors) {
  Floats sums[4] = {};
  int i = 0;
  for (; i + 4 <= vectors; i += 4) {
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) sums[j] += a[i + j] * b[i + j];
  }
  for (; i < vectors; ++i) sums[0] += a[i] * b[i];
  return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

// In these two and in `multiply`, a factor of 0 erases even an infinity.
inline void set_scaled(Floats* out, float factor, const Floats* row, int vectors) {
  for (int i = 0; i < vectors; ++i) out[i] = factor == 0 ? Floats{} : factor * row[i];
}

inline void add_scaled(Floats* out, float factor, const Floats* row, int vectors) {
  if (factor == 0) return;
  for (int i = 0; i < vectors; ++i) out[i] += factor * row[i];
}

// The columns of a product from the vector `first` on, in tiles that fill the registers.
template <int kRows, int kVectors>
void multiply_panel(Matrix& out, Factor left, const Matrix& right, float keep, int first) {
  const int depth = right.rows(), stride = right.vectors();
  for (int top = 0; top < out.rows(); top += kRows) {
    Floats sums[kRows][kVectors] = {};
    const float* column = left.data + top * left.row_step;
    const Floats* row = right[0] + first;
    for (int step = 0; step < depth; ++step, column += left.column_step, row += stride) {
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
        for (int j = 0; j < kVectors; ++j) sums[i][j] += column[i * left.row_step] * row[j];
      }
    }
    Floats* target = out[top] + first;
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i, target += stride) {
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) {
        target[j] = keep == 0 ? sums[i][j] : keep * target[j] + sums[i][j];
      }
    }
  }
}

// out = left right + keep out
[[gnu::noinline]] inline void multiply(Matrix& out, Factor left, const Matrix& right,
                                       float keep = 0) {
  constexpr int kWide = kVectorRegisters / 8;
  int first = 0;
  for (; first + kWide <= out.vectors(); first += kWide) {
    multiply_panel<4, kWide>(out, left, right, keep, first);
  }
  for (; first < out.vectors(); ++first) {
    multiply_panel<std::min(kLanes, 8), 1>(out, left, right, keep, first);
  }
}

// Lanes of a and b in turn, from lane kFirst of each on.
template <int kFirst, int... kLane>
Floats interleave(Floats a, Floats b, std::integer_sequence<int, kLane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (kFirst + kLane / 2 + kLane % 2 * kLanes)...);
#else
  return __builtin_shuffle(a, b, Words{(kFirst + kLane / 2 + kLane % 2 * kLanes)...});
#endif
}

// Interleaving the upper rows of a square with the lower ones, log2(kLanes) times, transposes it.
[[gnu::noinline]] inline void transpose(Matrix& out, const Matrix& in) {
  constexpr int kHalf = kLanes / 2, kRounds = __builtin_ctz(kLanes);
  constexpr auto kEveryLane = std::make_integer_sequence<int, kLanes>();
  const int height = out.vectors(), width = in.vectors();
  for (int down = 0; down < height; ++down) {
    for (int across = 0; across < width; ++across) {
      const Floats* source = in[down * kLanes] + across;
      Floats* target = out[across * kLanes] + down;
      Floats square[kRounds + 1][kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) square[0][i] = source[i * width];
#pragma GCC unroll 4
      for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 8
        for (int i = 0; i < kHalf; ++i) {
          const Floats upper = square[round][i], lower = square[round][kHalf + i];
          square[round + 1][2 * i] = interleave<0>(upper, lower, kEveryLane);
          square[round + 1][2 * i + 1] = interleave<kHalf>(upper, lower, kEveryLane);
        }
      }
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) target[i * height] = square[kRounds][i];
    }
  }
}

}  // namespace cpu
