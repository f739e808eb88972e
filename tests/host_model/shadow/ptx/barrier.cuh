// The host model's ptx/barrier.cuh.
#pragma once

#include "ptx/thread.cuh"

namespace ptx {

struct alignas(8) Barrier {
  uint64_t state;
};

void init(Barrier& barrier, int arrivals);
void invalidate(Barrier& barrier);
void arrive(Barrier& barrier);
void arrive_expecting(Barrier& barrier, int bytes);
void wait(Barrier& barrier, uint32_t parity);

void store_release(uint64_t* flag, uint64_t value);
uint64_t add_release(uint64_t* counter, uint64_t amount);
uint64_t load_relaxed(const uint64_t* flag);
uint64_t exchange(uint64_t* flag, uint64_t value);
uint64_t replace_if(uint64_t* flag, uint64_t expected, uint64_t value);
void wait_acquire(const uint64_t* flag, uint64_t value);

}  // namespace ptx
