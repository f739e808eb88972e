// The host model's ptx/thread.cuh. The payload's file says what each function does.
#pragma once

#include "common/tensor.h"

#define DEVICE inline
#define KERNEL(threads, blocks_per_sm) inline void
#define GRID_CONSTANT const

#ifndef PTX_ARCH
#define PTX_ARCH 900
#endif

namespace model {

void* shared_memory(uint32_t bytes);
uint32_t shuffle(uint32_t value, int lane);
void set_registers(int count, bool grow);

template <class To, class From>
To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

}  // namespace model

namespace ptx {

int thread_index();
int block_index();
int block_count();

template <class Layout>
Layout& shared_memory() {
  return *static_cast<Layout*>(model::shared_memory(sizeof(Layout)));
}

uint32_t shared_address(const void* pointer);

constexpr bool kWideSharedPointers = false;

template <class T, class Index>
T& shared_element(T* array, Index index) {
  return array[index];
}

inline uint32_t opaque(uint32_t value) { return value; }

template <class T>
T* in_global_memory(T* pointer) {
  return pointer;
}

template <class Bits>
void load_if(uint32_t& bits, const void* address, bool wanted) {
  if (wanted) bits = *static_cast<const Bits*>(address);
}

inline void store_pair_if(void* address, uint32_t first, uint32_t second, bool wanted) {
  if (wanted) *static_cast<uint64_t*>(address) = uint64_t{second} << 32 | first;
}

void sync_block();
void sync_warp();
uint32_t take_number(uint32_t* counter);
void arrive_threads(int id, int threads);
void sync_threads(int id, int threads);

template <class T>
T shuffle(T value, int lane) {
  return model::bit_cast<T>(model::shuffle(model::bit_cast<uint32_t>(value), lane));
}

template <class T>
T shuffle_up(T value, int distance) {
  const int lane = thread_index() % 32;
  return shuffle(value, lane < distance ? lane : lane - distance);
}

template <class T>
T shuffle_xor(T value, int bits) {
  return shuffle(value, thread_index() % 32 ^ bits);
}

template <int kLanes, class T>
T shuffle_within(T value, int lane) {
  return shuffle(value, thread_index() % 32 / kLanes * kLanes + lane);
}

uint32_t ballot(bool vote);
uint32_t warp_sum(uint32_t value);
uint32_t warp_max(uint32_t value);
bool elect_one();

inline int lowest_bit(uint32_t mask) { return __builtin_ffs(mask) - 1; }

template <int kRegisters>
void grow_registers() {
  model::set_registers(kRegisters, true);
}

template <int kRegisters>
void shrink_registers() {
  model::set_registers(kRegisters, false);
}

// Launches never overlap here.
inline void allow_next_kernel() {}
inline void wait_previous_kernel() {}

}  // namespace ptx
