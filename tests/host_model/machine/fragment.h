// How tensor-core operands are spread over the registers of a warp, and their product.
#pragma once

#include <algorithm>

#include "machine/machine.h"
#include "ptx/number.cuh"

namespace model {

#if defined(__AVX512F__)
constexpr int kVectorFloats = 16;
#elif defined(__AVX__)
constexpr int kVectorFloats = 8;
#else
constexpr int kVectorFloats = 4;
#endif

// A 16x16 A operand, undecoded. Each of a lane's four registers holds two neighbours in a row.
union PackedA {
  uint16_t at[16 * 16];
  uint32_t pairs[16][8];

  void read(uint32_t lane, const uint32_t* registers) {
    for (int i = 0; i < 4; ++i) pairs[lane / 4 + i % 2 * 8][lane % 4 + i / 2 * 4] = registers[i];
  }
};

template <class T, int kRows, int kColumns>
void decode(float (&matrix)[kRows][kColumns], const uint16_t* codes) {
  float* all = reinterpret_cast<float*>(&matrix);
#pragma omp simd
  for (int i = 0; i < kRows * kColumns; ++i) all[i] = T::Format::decode(codes[i]);
}

// A B operand from words that each hold two neighbours in a column.
template <class T, int kColumns>
void decode_pairs(float (&b)[16][kColumns], const uint32_t (&pairs)[8][kColumns]) {
  for (int k = 0; k < 8; ++k) {
#pragma omp simd
    for (int column = 0; column < kColumns; ++column) {
      b[2 * k][column] = T::Format::decode(pairs[k][column]);
      b[2 * k + 1][column] = T::Format::decode(pairs[k][column] >> 16);
    }
  }
}

// Where a lane's accumulator i lies in a row-major matrix of 16 rows.
inline uint32_t sum_index(uint32_t lane, uint32_t i, uint32_t columns) {
  return (lane / 4 + i / 2 % 2 * 8) * columns + i / 4 * 8 + lane % 4 * 2 + i % 2;
}

// sums[16][kColumns] += a b
template <int kDepth, int kColumns>
[[gnu::noinline]] void multiply(float* sums, const float (&a)[16][kDepth],
                                const float (&b)[kDepth][kColumns]) {
  constexpr int kWidth = std::min(kColumns, kVectorFloats), kRows = 8;
  typedef float Vector __attribute__((vector_size(4 * kWidth), aligned(4)));
  static_assert(kColumns % kWidth == 0);
  // Several rows at once, so that no addition waits for the one before.
  for (int column = 0; column < kColumns; column += kWidth) {
    for (int first = 0; first < 16; first += kRows) {
      Vector rows[kRows] = {};
#pragma GCC unroll 16
      for (int k = 0; k < kDepth; ++k) {
        const Vector right = *reinterpret_cast<const Vector*>(&b[k][column]);
#pragma GCC unroll 8
        for (int row = 0; row < kRows; ++row) rows[row] += a[first + row][k] * right;
      }
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row)
        *reinterpret_cast<Vector*>(&sums[(first + row) * kColumns + column]) += rows[row];
    }
  }
}

}  // namespace model
