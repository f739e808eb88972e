// Generated from tools/kernels/attention/hopper/shared.cuh. Do not edit.
// The block's shared memory. Jobs and key blocks are numbered in the order the block works on them.
#pragma once

#include "attention/hopper/panels.cuh"
#include "attention/hopper/parameters.h"

namespace attention {

using variant::kHeadDim, variant::kKeys, variant::kStages, variant::kStrips, variant::kValueDim;

// A job has at least one block, so no role is more than kStages + 3 jobs behind the one that
// claims them, and a job's slot needs no barrier to say that it is free.
constexpr int kJobDepth = 8;
static_assert(kStages + 4 <= kJobDepth);

struct SharedStorage {
  Tile q[kStrips][kHeadDim / 64];  // A strip is a warpgroup's four bands.
  Panel<kKeys> k[kStages][kHeadDim / 64];
  Panel<kKeys> v[kStages][kValueDim / 64];
  Job<kBands> job_slots[kJobDepth];

  Ring<kJobDepth> claimed;
  Ring<1> ending;  // A job has only one block of keys left to load.
  Stream<1> queries[kStrips];
  Stream<kStages> keys, values;

  DEVICE Job<kBands>& job(uint32_t number) {
    return ptx::shared_element(job_slots, number % kJobDepth);
  }

  DEVICE void init_barriers() {
    claimed.init(kWarpArrivals);
    ending.init(kWarpArrivals);
    for (Stream<1>& strip : queries) {
      strip.loaded.init(1);
      strip.used.init(4 * kWarpArrivals);
    }
    keys.loaded.init(1);
    values.loaded.init(1);
    keys.used.init(kBands * kWarpArrivals);
    values.used.init(kBands * kWarpArrivals);
  }
};

static_assert(sizeof(SharedStorage) <= kSharedBytes);

}  // namespace attention
