// Generated from tools/kernels/ptx/thread.cuh. Do not edit.
// Thread identity, warp collectives and control.
//
// The folder ptx/ holds all inline PTX and every CUDA built-in that the kernels use. The tests
// replace it with a host model, so it contains no logic of its own.
#pragma once

#include "common/tensor.h"

#define DEVICE __device__ __forceinline__
#define KERNEL(threads, blocks_per_sm) \
  extern "C" __global__ __launch_bounds__(threads, blocks_per_sm) void
#define GRID_CONSTANT const __grid_constant__

// The instructions in use, as __CUDA_ARCH__ counts. Tests lower it to run an older card's code.
#ifndef PTX_ARCH
#define PTX_ARCH __CUDA_ARCH__
#endif

namespace ptx {

DEVICE int thread_index() { return threadIdx.x; }
DEVICE int block_index() { return blockIdx.x; }
DEVICE int block_count() { return gridDim.x; }

// The block's dynamic shared memory, aligned to 1024 bytes.
template <class Layout>
DEVICE Layout& shared_memory() {
  extern __shared__ __align__(1024) uint8_t bytes[];
  return *reinterpret_cast<Layout*>(bytes);
}

DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// NVRTC before 13.1 gives pointers to shared memory 64 bits, and has no option for 32.
#if defined(__CUDACC_RTC__) && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1301
constexpr bool kWideSharedPointers = true;
#else
constexpr bool kWideSharedPointers = false;
#endif

// array[index] in shared memory, with an address that every compiler works out in 32 bits.
template <class T, class Index>
DEVICE T& shared_element(T* array, Index index) {
  if constexpr (!kWideSharedPointers) return array[index];
  const uint32_t address = shared_address(array) + index * uint32_t{sizeof(T)};
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

// Hides where a value comes from. What is derived from it is then computed here, instead of
// once and kept in registers through the loops around.
DEVICE uint32_t opaque(uint32_t value) {
  asm volatile("" : "+r"(value));
  return value;
}

template <class T>
DEVICE T* in_global_memory(T* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// A predicated load of 16 or 32 bits from global memory, where the compiler would branch.
template <class Bits>
DEVICE void load_if(uint32_t& bits, const void* address, bool wanted) {
  if constexpr (sizeof(Bits) == 4) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.u32 %0, [%1]; }"
                 : "+r"(bits)
                 : "l"(address), "r"(int{wanted}));
  } else {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p ld.global.u16 %0, [%1]; }"
                 : "+r"(bits)
                 : "l"(address), "r"(int{wanted}));
  }
}

// The same for a store of 64 bits.
DEVICE void store_pair_if(void* address, uint32_t first, uint32_t second, bool wanted) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %3, 0; @p st.global.v2.u32 [%0], {%1, %2}; }" ::"l"(address),
      "r"(first), "r"(second), "r"(int{wanted})
      : "memory");
}

DEVICE void sync_block() { __syncthreads(); }
DEVICE void sync_warp() { __syncwarp(); }

// A named barrier; `id` is 1 to 15.
DEVICE void sync_threads(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Counts toward a named barrier, and does not wait for it.
DEVICE void arrive_threads(int id, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Adds 1 to a counter in global memory, and returns what it held.
DEVICE uint32_t take_number(uint32_t* counter) { return atomicAdd(counter, 1u); }

// Collectives need all 32 lanes. T is a 32-bit type.
template <class T>
DEVICE T shuffle(T value, int lane) {
  return __shfl_sync(~0u, value, lane);
}

template <class T>
DEVICE T shuffle_up(T value, int distance) {
  return __shfl_up_sync(~0u, value, distance);
}

template <class T>
DEVICE T shuffle_xor(T value, int bits) {
  return __shfl_xor_sync(~0u, value, bits);
}

// From a lane of the same group of kLanes.
template <int kLanes, class T>
DEVICE T shuffle_within(T value, int lane) {
  return __shfl_sync(~0u, value, lane, kLanes);
}

DEVICE uint32_t ballot(bool vote) { return __ballot_sync(~0u, vote); }
DEVICE uint32_t warp_sum(uint32_t value) { return __reduce_add_sync(~0u, value); }
DEVICE uint32_t warp_max(uint32_t value) { return __reduce_max_sync(~0u, value); }

// True in one lane, the same one each time.
DEVICE bool elect_one() {
#if PTX_ARCH < 900
  return threadIdx.x % 32 == 0;
#else
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected;
#endif
}

// The index of the lowest set bit of a non-zero mask.
DEVICE int lowest_bit(uint32_t mask) { return __ffs(mask) - 1; }

template <int kRegisters>
DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// Programmatic dependent launch: the next kernel may start early, and then waits for this one.
#if PTX_ARCH < 900
DEVICE void allow_next_kernel() {}
DEVICE void wait_previous_kernel() {}
#else
DEVICE void allow_next_kernel() { asm volatile("griddepcontrol.launch_dependents;"); }
DEVICE void wait_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
#endif

}  // namespace ptx
