// Generated from tools/kernels/scheduler/places.cuh. Do not edit.
// A block's work follows from its place in the launch, and it waits only for earlier places.
//
// CUDA may start blocks in any order. So in a launch whose blocks wait for each other, each draws
// its place from a counter as it starts: whatever it waits for is then running or done.
#pragma once

#include "ptx/barrier.cuh"
#include "scheduler/plan.h"

namespace scheduler {

// By one thread of each block. The counter arrives uninitialised, and counts from `first`.
DEVICE uint32_t draw_place(const LaunchPlan& plan) {
  uint64_t* counter = plan.place_counter;
  if (!counter) return ptx::block_index();
  // Like the token it is unusual. Nearly all else is smaller, so one trip to memory mostly does.
  const uint64_t first = plan.token - (uint64_t{1} << 32), places = ptx::block_count();
  ptx::raise_to(counter, first);
  uint64_t place = ptx::add_relaxed(counter, 1) - first;
  if (place >= places) {
    for (uint64_t seen = 0; seen - first >= places;) seen = ptx::replace_if(counter, seen, first);
    place = ptx::add_relaxed(counter, 1) - first;
  }
  if (place == places - 1) *counter = 0;  // for a replay of the same launch
  return place;
}

}  // namespace scheduler
