// Generated from tools/kernels/ptx/barrier.cuh. Do not edit.
// Shared-memory barriers (mbarrier), and flags in global memory.
#pragma once

#include "ptx/thread.cuh"

namespace ptx {

struct alignas(8) Barrier {
  uint64_t state;
};

DEVICE void init(Barrier& barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(&barrier)),
               "r"(arrivals)
               : "memory");
}

// Its memory may then be used for anything else.
DEVICE void invalidate(Barrier& barrier) {
  asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(shared_address(&barrier)) : "memory");
}

DEVICE void arrive(Barrier& barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(&barrier))
               : "memory");
}

// Arrives, and keeps the phase open until `bytes` more have been copied in.
DEVICE void arrive_expecting(Barrier& barrier, int bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)),
      "r"(bytes)
      : "memory");
}

// Before sm_90 a poll does not suspend the warp, which would take its neighbours' issue slots.
#if PTX_ARCH < 900
#define POLL_BARRIER(operands) \
  "mbarrier.test_wait.parity.shared::cta.b64 p, " operands "; @!p nanosleep.u32 20;"
#else
#define POLL_BARRIER(operands) "mbarrier.try_wait.parity.shared::cta.b64 p, " operands ";"
#endif

// Returns once the phase with this parity is complete.
DEVICE void wait(Barrier& barrier, uint32_t parity) {
#ifdef BOUNDED_WAITS  // For kernel development: a deadlock traps instead of hanging the card.
  uint32_t done = 0;
  for (int tries = 0; !done; ++tries) {
    if (tries == 1 << 22) __trap();
    asm volatile("{ .reg .pred p; " POLL_BARRIER("[%1], %2") "  selp.u32 %0, 1, 0, p; }"
                 : "=r"(done)
                 : "r"(shared_address(&barrier)), "r"(parity)
                 : "memory");
  }
#else
  asm volatile(
      "{ .reg .pred p;\n"
      "retry: " POLL_BARRIER("[%0], %1") "\n"
      "  @!p bra retry; }" ::"r"(shared_address(&barrier)),
      "r"(parity)
      : "memory");
#endif
}

DEVICE void store_release(uint64_t* flag, uint64_t value) {
  asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(flag), "l"(value) : "memory");
}

// Returns the value before.
DEVICE uint64_t add_release(uint64_t* counter, uint64_t amount) {
  uint64_t before;
  asm volatile("atom.release.gpu.global.add.u64 %0, [%1], %2;"
               : "=l"(before)
               : "l"(counter), "l"(amount)
               : "memory");
  return before;
}

// These three are atomic, with no order among other accesses. Each returns the value before.
DEVICE uint64_t load_relaxed(const uint64_t* flag) {
  uint64_t value;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(flag) : "memory");
  return value;
}

DEVICE uint64_t exchange(uint64_t* flag, uint64_t value) {
  uint64_t before;
  asm volatile("atom.relaxed.gpu.global.exch.b64 %0, [%1], %2;"
               : "=l"(before)
               : "l"(flag), "l"(value)
               : "memory");
  return before;
}

DEVICE uint64_t replace_if(uint64_t* flag, uint64_t expected, uint64_t value) {
  uint64_t before;
  asm volatile("atom.relaxed.gpu.global.cas.b64 %0, [%1], %2, %3;"
               : "=l"(before)
               : "l"(flag), "l"(expected), "l"(value)
               : "memory");
  return before;
}

// Returns once another block has released `value` into the flag.
DEVICE void wait_acquire(const uint64_t* flag, uint64_t value) {
  uint64_t seen;
  do {
    asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(seen) : "l"(flag) : "memory");
  } while (seen != value);
}

}  // namespace ptx
