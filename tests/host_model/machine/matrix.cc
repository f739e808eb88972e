// ldmatrix, stmatrix, movmatrix and mma.sync.
#include "ptx/matrix.cuh"

#include <cstring>

#include "machine/fragment.h"

namespace model {
namespace {

struct Matrices {
  uint32_t* registers;
  uint32_t row;
};

// An 8x8 matrix of 16-bit elements. Lane l holds its l-th pair of elements.
union Matrix8x8 {
  uint16_t at[8][8];
  uint32_t pair[kLanes];

  void transpose() {
    const Matrix8x8 old = *this;
    for (int row = 0; row < 8; ++row)
      for (int column = 0; column < 8; ++column) at[row][column] = old.at[column][row];
  }
};

uint8_t* row_given_by(int lane) { return shared_at(operands_of<Matrices>(lane).row, 16, 16); }

struct Mma {
  float* d;
  const uint32_t* a;
  uint32_t b[2];
};

template <int kDepth>
void accumulate_mma(const float (&a)[16][kDepth], const float (&b)[kDepth][8]) {
  float sums[16 * 8] = {};
  multiply(sums, a, b);
  for (int lane = 0; lane < kLanes; ++lane)
    for (int i = 0; i < 4; ++i) operands_of<Mma>(lane).d[i] += sums[sum_index(lane, i, 8)];
}

}  // namespace
}  // namespace model

namespace ptx {
using namespace model;

template <bool kTranspose>
void load_matrices(uint32_t (&m)[4], uint32_t row) {
  Matrices own = {m, row};
  collective([] {
    for (int i = 0; i < 4; ++i) {
      Matrix8x8 matrix;
      for (int r = 0; r < 8; ++r) std::memcpy(matrix.at[r], row_given_by(8 * i + r), 16);
      if (kTranspose) matrix.transpose();
      for (int lane = 0; lane < kLanes; ++lane)
        operands_of<Matrices>(lane).registers[i] = matrix.pair[lane];
    }
  }, &own);
}

template <bool kTranspose>
void store_matrices(const uint32_t (&m)[4], uint32_t row) {
  Matrices own = {const_cast<uint32_t*>(m), row};
  collective([] {
    for (int i = 0; i < 4; ++i) {
      Matrix8x8 matrix;
      for (int lane = 0; lane < kLanes; ++lane)
        matrix.pair[lane] = operands_of<Matrices>(lane).registers[i];
      if (kTranspose) matrix.transpose();
      for (int r = 0; r < 8; ++r) std::memcpy(row_given_by(8 * i + r), matrix.at[r], 16);
    }
  }, &own);
}

uint32_t transpose_matrix(uint32_t m) {
  collective([] {
    Matrix8x8 matrix;
    for (int lane = 0; lane < kLanes; ++lane) matrix.pair[lane] = operands_of<uint32_t>(lane);
    matrix.transpose();
    for (int lane = 0; lane < kLanes; ++lane) operands_of<uint32_t>(lane) = matrix.pair[lane];
  }, &m);
  return m;
}

template <class T>
void mma(float* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  Mma own = {d, a, {b0, b1}};
  collective([] {
    float a[16][16], b[16][8];
    for (int lane = 0; lane < kLanes; ++lane) {
      const Mma& operands = operands_of<Mma>(lane);
      read_a<T>(a, lane, operands.a);
      for (int i = 0; i < 2; ++i) {
        const Float2 pair = unpack<T>(operands.b[i]);
        b[lane % 4 * 2 + i * 8][lane / 4] = pair.x;
        b[lane % 4 * 2 + i * 8 + 1][lane / 4] = pair.y;
      }
    }
    accumulate_mma(a, b);
  }, &own);
}

void mma_fp16(uint32_t& d0, uint32_t& d1, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  const Float2 upper = unpack<Fp16>(d0), lower = unpack<Fp16>(d1);
  float d[4] = {upper.x, upper.y, lower.x, lower.y};
  mma<Fp16>(d, a, b0, b1);
  d0 = pack<Fp16>(d[0], d[1]);
  d1 = pack<Fp16>(d[2], d[3]);
}

void mma_tf32(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  Mma own = {d, a, {b0, b1}};
  collective([] {
    const auto truncate = [](uint32_t bits) { return from_bits(bits & ~0x1fffu); };
    float a[16][8], b[8][8];
    for (int lane = 0; lane < kLanes; ++lane) {
      const Mma& operands = operands_of<Mma>(lane);
      for (int i = 0; i < 4; ++i)
        a[lane / 4 + i % 2 * 8][lane % 4 + i / 2 * 4] = truncate(operands.a[i]);
      for (int i = 0; i < 2; ++i) b[lane % 4 + i * 4][lane / 4] = truncate(operands.b[i]);
    }
    accumulate_mma(a, b);
  }, &own);
}

template void mma<Bf16>(float*, const uint32_t (&)[4], uint32_t, uint32_t);
template void mma<Fp16>(float*, const uint32_t (&)[4], uint32_t, uint32_t);
template void load_matrices<false>(uint32_t (&)[4], uint32_t);
template void load_matrices<true>(uint32_t (&)[4], uint32_t);
template void store_matrices<false>(const uint32_t (&)[4], uint32_t);
template void store_matrices<true>(const uint32_t (&)[4], uint32_t);

}  // namespace ptx
