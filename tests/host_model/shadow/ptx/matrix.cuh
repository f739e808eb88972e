// The host model's ptx/matrix.cuh.
#pragma once

#include "ptx/number.cuh"

namespace ptx {

template <bool kTranspose>
void load_matrices(uint32_t (&m)[4], uint32_t row);
template <bool kTranspose>
void store_matrices(const uint32_t (&m)[4], uint32_t row);
uint32_t transpose_matrix(uint32_t m);

template <class T>
void mma(float* d, const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void mma_fp16(uint32_t& d0, uint32_t& d1, const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
void mma_tf32(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

}  // namespace ptx
