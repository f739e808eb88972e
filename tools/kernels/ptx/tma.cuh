// The tensor memory accelerator: asynchronous tile copies through rank-5 tensor maps.
#pragma once

#include "common/tensor_map.h"
#include "ptx/barrier.cuh"

namespace ptx {

// Innermost first. Elements outside the map's extents load as zeros and are not stored.
struct Coordinates {
  int32_t x, y, z, w, u;
};

DEVICE void tma_load(void* shared, const TensorMap& map, Coordinates at, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(shared_address(shared)),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(at.u),
      "r"(shared_address(&barrier))
      : "memory");
}

// The same, and L2 evicts this data first.
DEVICE void tma_stream(void* shared, const TensorMap& map, Coordinates at, Barrier& barrier) {
  asm volatile(
      "{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
      "  cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4, %5, %6}], [%7], policy; }" ::"r"(shared_address(shared)),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(at.u),
      "r"(shared_address(&barrier))
      : "memory");
}

// Whether L2 evicts a load's data first, as a run-time value for the load below.
DEVICE uint64_t cache_policy(bool evict_first) {
  uint64_t first, normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(normal));
  return evict_first ? first : normal;
}

DEVICE void tma_load(void* shared, const TensorMap& map, Coordinates at, Barrier& barrier,
                     uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4, %5, %6}], [%7], %8;" ::"r"(shared_address(shared)),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(at.u),
      "r"(shared_address(&barrier)), "l"(policy)
      : "memory");
}

// A plain copy; addresses and size are multiples of 16.
DEVICE void bulk_load(void* shared, const void* global, int bytes, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(shared)),
      "l"(global), "r"(bytes), "r"(shared_address(&barrier))
      : "memory");
}

DEVICE void tma_store(const void* shared, const TensorMap& map, Coordinates at) {
  asm volatile(
      "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group"
      " [%1, {%2, %3, %4, %5, %6}], [%0];" ::"r"(shared_address(shared)),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(at.u)
      : "memory");
}

// Adds floats in shared memory to those in global memory, each atomically. It counts as a store.
DEVICE void bulk_add(void* global, const void* shared, int bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(global),
      "r"(shared_address(shared)), "r"(bytes)
      : "memory");
}

DEVICE void tma_commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Returns once this thread's committed stores, but for the last kLater groups, have read their
// shared memory.
template <int kLater = 0>
DEVICE void tma_wait_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kLater) : "memory");
}

// Orders this thread's shared-memory writes before later reads by TMA or wgmma.
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// The same for the writes to global memory that this thread has acquired.
DEVICE void fence_async_proxy_global() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

// Hints: they change no result.
DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

DEVICE void prefetch_tile(const TensorMap& map, Coordinates at) {
  asm volatile("cp.async.bulk.prefetch.tensor.5d.L2.global [%0, {%1, %2, %3, %4, %5}];" ::"l"(&map),
               "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(at.u));
}

// `global` and `bytes` are multiples of 16.
DEVICE void prefetch_bytes(const void* global, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(global), "r"(bytes));
}

DEVICE void prefetch_element(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

}  // namespace ptx
