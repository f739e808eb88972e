// Generated from tools/kernels/ptx/wgmma.cuh. Do not edit.
// Warpgroup matrix products. The products themselves are generated, one for each shape in use:
//
//   wgmma<T, kTransposeB>(float (&d)[N / 2], const uint32_t (&a)[4], uint64_t b, bool accumulate)
//   wgmma<T, kTransposeB>(float (&d)[N / 2], uint64_t a, uint64_t b, bool accumulate)
//
// Each is m64nNk16. A 64-bit operand is a shared-memory descriptor.
#pragma once

#include "generated/wgmma.cuh"
#include "ptx/number.cuh"

namespace ptx {

DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Returns once at most kPending committed groups are still running.
template <int kPending>
DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving accesses to these registers across a fence or a wait.
template <int kCount>
DEVICE void pin(float (&registers)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(registers[i])::"memory");
}

template <int kCount>
DEVICE void pin(uint32_t (&registers)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(registers[i])::"memory");
}

}  // namespace ptx
