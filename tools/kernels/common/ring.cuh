// The barriers of a circular buffer, addressed by the running number of the item.
#pragma once

#include "common/access.cuh"
#include "ptx/barrier.cuh"

template <int kDepth>
struct Ring {
  ptx::Barrier barriers[kDepth];

  DEVICE ptx::Barrier& operator[](uint32_t item) { return barriers[item % kDepth]; }

  DEVICE void init(int arrivals) {
    for (ptx::Barrier& barrier : barriers) ptx::init(barrier, arrivals);
  }

  DEVICE void wait(uint32_t item) { ptx::wait((*this)[item], item / kDepth % 2); }

  // One arrival for each thread that calls it.
  DEVICE void arrive(uint32_t item) { ptx::arrive((*this)[item]); }

  // One arrival for the whole warp.
  DEVICE void arrive_warp(uint32_t item) {
    ptx::sync_warp();
    if (ptx::elect_one()) ptx::arrive((*this)[item]);
  }
};
