// Generated from tools/kernels/ptx/copy.cuh. Do not edit.
// A thread's own asynchronous copies from global to shared memory (cp.async).
#pragma once

#include "ptx/thread.cuh"

namespace ptx {

// 16 aligned bytes, to a shared address. Unless `wanted`, it writes zeros and reads nothing.
DEVICE void copy_async(uint32_t shared, const void* global, bool wanted) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared), "l"(global),
               "r"(wanted ? 16 : 0)
               : "memory");
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Returns once at most kPending of this thread's committed groups are still in flight.
template <int kPending>
DEVICE void wait_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace ptx
