// What the probe kernels share.
#pragma once

#include "probes/params.h"
#include "ptx/copy.cuh"
#include "ptx/matrix.cuh"
#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"

namespace probe {

constexpr int kTileWords = 64 * 64 / 2;
constexpr int kTileBytes = 4 * kTileWords;

struct Shared {
  uint32_t tiles[3][kTileWords];
  ptx::Barrier full, empty;
};

DEVICE Shared& shared() { return ptx::shared_memory<Shared>(); }

DEVICE uint64_t descriptor(const void* tile, int byte_offset, int leading_bytes) {
  const uint64_t address = ptx::shared_address(tile) + byte_offset;
  return address / 16 | uint64_t(leading_bytes / 16) << 16 | uint64_t{1024 / 16} << 32 | 1ull << 62;
}

// Shared by a block of 128 threads.
DEVICE void copy_tile(uint32_t* to, const uint32_t* from) {
  for (int i = ptx::thread_index(); i < kTileWords; i += 128) to[i] = from[i];
}

DEVICE void init_barriers(int full_arrivals, int empty_arrivals) {
  if (ptx::thread_index() == 0) {
    ptx::init(shared().full, full_arrivals);
    ptx::init(shared().empty, empty_arrivals);
    ptx::fence_async_proxy();
  }
  ptx::sync_block();
}

}  // namespace probe
