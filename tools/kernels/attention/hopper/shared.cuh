// The block's shared memory. Jobs and key blocks are numbered in the order the block works on them.
#pragma once

#include "attention/hopper/parameters.h"
#include "attention/jobs.cuh"
#include "common/ring.cuh"
#include "common/tile.cuh"

namespace attention {

using variant::kHeadDim, variant::kKeys, variant::kStages, variant::kStrips;

constexpr int kPanels = kHeadDim / 64;

// 64 columns of a block of keys or values, swizzled like a Tile.
struct alignas(1024) Panel {
  uint16_t elements[kKeys * 64];
};

struct Stream {
  Ring<kStages> loaded, used;
};

// A job has at least one block, so no role is more than kStages + 2 jobs behind the one that
// claims them, and a job's slot needs no barrier to say that it is free.
constexpr int kJobDepth = 8;
static_assert(kStages + 3 <= kJobDepth);

struct SharedStorage {
  Tile q[kStrips][kPanels];
  Panel k[kStages][kPanels];
  Panel v[kStages][kPanels];
  Job<kStrips> job_slots[kJobDepth];

  Ring<kJobDepth> claimed;
  Ring<1> queries_loaded[kStrips], queries_used[kStrips];
  Stream keys, values;

  DEVICE Job<kStrips>& job(uint32_t number) { return job_slots[number % kJobDepth]; }

  DEVICE void init_barriers() {
    claimed.init(kWarpArrivals);
    for (Ring<1>& ring : queries_loaded) ring.init(1);
    for (Ring<1>& ring : queries_used) ring.init(4 * kWarpArrivals);
    keys.loaded.init(1);
    values.loaded.init(1);
    keys.used.init(4 * kStrips * kWarpArrivals);
    values.used.init(4 * kStrips * kWarpArrivals);
  }
};

static_assert(sizeof(SharedStorage) <= kSharedBytes);

}  // namespace attention
