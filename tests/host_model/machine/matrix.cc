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

  // Three perfect shuffles of the rows' elements make a transpose.
  void transpose() {
    typedef uint16_t Row __attribute__((vector_size(16)));
    Row rows[8], next[8];
    std::memcpy(rows, at, sizeof at);
    for (int round = 0; round < 3; ++round) {
      for (int r = 0; r < 4; ++r) {
        next[2 * r] = __builtin_shuffle(rows[r], rows[r + 4], Row{0, 8, 1, 9, 2, 10, 3, 11});
        next[2 * r + 1] = __builtin_shuffle(rows[r], rows[r + 4], Row{4, 12, 5, 13, 6, 14, 7, 15});
      }
      for (int r = 0; r < 8; ++r) rows[r] = next[r];
    }
    std::memcpy(at, rows, sizeof at);
  }
};

struct Mma {
  float* d;
  const uint32_t* a;
  uint32_t b[2];
};

template <int kDepth>
void accumulate_mma(const float (&a)[16][kDepth], const float (&b)[kDepth][8]) {
  float sums[16 * 8] = {};
  multiply(sums, a, b);
  const Warp& warp = this_warp();
  for (int lane = 0; lane < kLanes; ++lane) {
    float* __restrict d = operands_of<Mma>(lane, warp).d;
    for (int i = 0; i < 4; ++i) d[i] += sums[2 * lane + i / 2 * 64 + i % 2];
  }
}

}  // namespace
}  // namespace model

namespace ptx {
using namespace model;

template <bool kTranspose>
void load_matrices(uint32_t (&m)[4], uint32_t row) {
  Matrices own = {m, row};
  collective([] {
    const Warp& warp = this_warp();
    const SharedMemory shared;
    Matrix8x8 matrices[4];
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      const uint8_t* row = shared.at(operands_of<Matrices>(lane, warp).row, 16, 16);
      std::memcpy(matrices[lane / 8].at[lane % 8], row, 16);
    }
    for (int i = 0; kTranspose && i < 4; ++i) matrices[i].transpose();
    for (int lane = 0; lane < kLanes; ++lane) {
      uint32_t* registers = operands_of<Matrices>(lane, warp).registers;
      for (int i = 0; i < 4; ++i) registers[i] = matrices[i].pair[lane];
    }
  }, &own);
}

template <bool kTranspose>
void store_matrices(const uint32_t (&m)[4], uint32_t row) {
  Matrices own = {const_cast<uint32_t*>(m), row};
  collective([] {
    const Warp& warp = this_warp();
    const SharedMemory shared;
    Matrix8x8 matrices[4];
    for (int lane = 0; lane < kLanes; ++lane) {
      const uint32_t* registers = operands_of<Matrices>(lane, warp).registers;
      for (int i = 0; i < 4; ++i) matrices[i].pair[lane] = registers[i];
    }
    for (int i = 0; kTranspose && i < 4; ++i) matrices[i].transpose();
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      uint8_t* row = shared.at(operands_of<Matrices>(lane, warp).row, 16, 16);
      std::memcpy(row, matrices[lane / 8].at[lane % 8], 16);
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
    const Warp& warp = this_warp();
    PackedA packed_a;
    uint32_t packed_b[8][8];
    for (uint32_t lane = 0; lane < kLanes; ++lane) {
      const Mma& operands = operands_of<Mma>(lane, warp);
      packed_a.read(lane, operands.a);
      for (int i = 0; i < 2; ++i) packed_b[lane % 4 + i * 4][lane / 4] = operands.b[i];
    }
    float a[16][16], b[16][8];
    decode<T>(a, packed_a.at);
    decode_pairs<T>(b, packed_b);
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
