// How tensor-core operands are spread over the registers of a warp, and their product.
#pragma once

#include "machine/machine.h"
#include "ptx/number.cuh"

namespace model {

// Register i of a 16x16 A operand holds two neighbours in a row.
template <class T>
void read_a(float (&a)[16][16], int lane, const uint32_t* registers) {
  for (int i = 0; i < 4; ++i) {
    const ptx::Float2 pair = ptx::unpack<T>(registers[i]);
    float* at = &a[lane / 4 + i % 2 * 8][lane % 4 * 2 + i / 2 * 8];
    at[0] = pair.x;
    at[1] = pair.y;
  }
}

// Where a lane's accumulator i lies in a row-major matrix of 16 rows.
inline int sum_index(int lane, int i, int columns) {
  return (lane / 4 + i / 2 % 2 * 8) * columns + i / 4 * 8 + lane % 4 * 2 + i % 2;
}

// sums[16][kColumns] += a b
template <int kDepth, int kColumns>
void multiply(float* sums, const float (&a)[16][kDepth], const float (&b)[kDepth][kColumns]) {
  for (int row = 0; row < 16; ++row) {
#pragma omp simd
    for (int column = 0; column < kColumns; ++column) {
      float sum = 0;
#pragma GCC unroll 16
      for (int k = 0; k < kDepth; ++k) sum += a[row][k] * b[k][column];
      sums[row * kColumns + column] += sum;
    }
  }
}

}  // namespace model
