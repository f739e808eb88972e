// Generated from tools/kernels/common/ring.cuh. Do not edit.
// The barriers of a circular buffer, addressed by the running number of the item.
#pragma once

#include "common/access.cuh"
#include "ptx/barrier.cuh"

// A group of lanes synchronises, and one arrives for all. compute-sanitizer's racecheck orders only
// that lane, so it needs a build with -DEVERY_LANE_ARRIVES.
#ifdef EVERY_LANE_ARRIVES
constexpr bool kEveryLaneArrives = true;
#else
constexpr bool kEveryLaneArrives = false;
#endif
constexpr int kWarpArrivals = kEveryLaneArrives ? 32 : 1;
constexpr int kHalfWarpArrivals = kEveryLaneArrives ? 16 : 1;

template <int kDepth>
struct Ring {
  ptx::Barrier barriers[kDepth];

  DEVICE ptx::Barrier& operator[](uint32_t item) {
    return ptx::shared_element(barriers, item % kDepth);
  }

  DEVICE void init(int arrivals) {
    for (ptx::Barrier& barrier : barriers) ptx::init(barrier, arrivals);
  }

  DEVICE void wait(uint32_t item) { ptx::wait((*this)[item], item / kDepth % 2); }

  // One arrival for each thread that calls it.
  DEVICE void arrive(uint32_t item) { ptx::arrive((*this)[item]); }

  // Counts as kWarpArrivals.
  DEVICE void arrive_warp(uint32_t item) {
    ptx::sync_warp();
    if (kEveryLaneArrives || ptx::elect_one()) ptx::arrive((*this)[item]);
  }
};
