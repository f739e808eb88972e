// The host model's ptx/tma.cuh.
#pragma once

#include "common/tensor_map.h"
#include "ptx/barrier.cuh"

namespace ptx {

struct Coordinates {
  int32_t x, y, z, w, u;
};

void tma_load(void* shared, const TensorMap& map, Coordinates at, Barrier& barrier);
void bulk_load(void* shared, const void* global, int bytes, Barrier& barrier);
void tma_store(const void* shared, const TensorMap& map, Coordinates at);
void bulk_add(void* global, const void* shared, int bytes);
void tma_commit_stores();
void tma_wait_stores(int later);
void fence_async_proxy();
inline void fence_async_proxy_global() {}

inline void tma_stream(void* shared, const TensorMap& map, Coordinates at, Barrier& barrier) {
  tma_load(shared, map, at, barrier);
}

inline uint64_t cache_policy(bool evict_first) { return evict_first; }

inline void tma_load(void* shared, const TensorMap& map, Coordinates at, Barrier& barrier,
                     uint64_t) {
  tma_load(shared, map, at, barrier);
}

template <int kLater = 0>
void tma_wait_stores() {
  tma_wait_stores(kLater);
}

inline void prefetch_map(const TensorMap&) {}
inline void prefetch_tile(const TensorMap&, Coordinates) {}
void prefetch_bytes(const void* global, int bytes);
inline void prefetch_element(const void*) {}

}  // namespace ptx
