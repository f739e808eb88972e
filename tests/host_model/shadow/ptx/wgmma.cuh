// The host model's ptx/wgmma.cuh, with the generated products.
#pragma once

#include "ptx/number.cuh"

namespace model {

// A is in registers, or else described by `a`.
template <class T, bool kTransposeB, int kColumns>
void wgmma(float* d, const uint32_t* a_registers, uint64_t a, uint64_t b, bool accumulate);
void wgmma_wait(int pending);

}  // namespace model

namespace ptx {

template <class T, bool kTransposeB, int kSums>
void wgmma(float (&d)[kSums], const uint32_t (&a)[4], uint64_t b, bool accumulate) {
  model::wgmma<T, kTransposeB, 2 * kSums>(d, a, 0, b, accumulate);
}

template <class T, bool kTransposeB, int kSums>
void wgmma(float (&d)[kSums], uint64_t a, uint64_t b, bool accumulate) {
  model::wgmma<T, kTransposeB, 2 * kSums>(d, nullptr, a, b, accumulate);
}

inline void wgmma_fence() {}
void wgmma_commit();

template <int kPending>
void wgmma_wait() {
  model::wgmma_wait(kPending);
}

template <class Register, int kCount>
void pin(Register (&)[kCount]) {}

}  // namespace ptx
