// Generated from tools/kernels/gdn/hopper/shared.cuh. Do not edit.
// The block's shared memory. Chunks are numbered in the order the block works on them, and chunk
// n uses slot n % depth of each ring.
#pragma once

#include "gdn/gates.cuh"
#include "gdn/hopper/parameters.h"
#include "hopper/ring.cuh"

namespace gdn {

constexpr uint32_t kStages = 3;
constexpr uint32_t kKeyStages = 4;  // keys are needed first and last
constexpr uint32_t kPlanDepth = 8;
constexpr uint32_t kInverseWarps = 2;

struct Stage {
  Tile q[2];
  Tile v[2];  // the output replaces it
  Tile t;     // N, then T
  Tile p;     // P
};

struct Shared {
  Tile keys[kKeyStages][2];
  Stage stages[kStages];
  Gates gate_slots[kPlanDepth];
  Chunk chunk_slots[kPlanDepth];
  Sequence sequences[32];
  int32_t first_token, end_token;  // of all sequences; set before the end is planned

  // In the order of a chunk's life.
  hopper::Ring<kPlanDepth> planned;
  hopper::Ring<kPlanDepth> gates_ready;
  hopper::Ring<kKeyStages> keys_loaded;
  hopper::Ring<kStages> queries_loaded;
  hopper::Ring<kStages> values_loaded;
  hopper::Ring<kStages> gram_ready;  // N, and the gates with the keys' norms folded in
  hopper::Ring<kStages> t_and_p_ready;
  hopper::Ring<kStages> consumed;
  hopper::Ring<kPlanDepth> retired;

  using Keys = Tile[2];
  DEVICE Keys& k(uint32_t n) { return keys[n % kKeyStages]; }
  DEVICE Stage& stage(uint32_t n) { return stages[n % kStages]; }
  DEVICE Gates& gates(uint32_t n) { return gate_slots[n % kPlanDepth]; }
  DEVICE Chunk& chunk(uint32_t n) { return chunk_slots[n % kPlanDepth]; }

  // Waits until chunk n is planned.
  DEVICE Pass await(uint32_t n) {
    planned.wait(n);
    return chunk(n).pass;
  }

  // The shuffle lets the compiler keep what depends on the pass in uniform registers.
  DEVICE Pass await_as_warp(uint32_t n) {
    return static_cast<Pass>(ptx::shuffle(static_cast<int>(await(n)), 0));
  }

  DEVICE void init_barriers(int state_warps) {
    planned.init(1);
    gates_ready.init(1);
    keys_loaded.init(1);
    queries_loaded.init(1);
    values_loaded.init(1);
    gram_ready.init(4);
    t_and_p_ready.init(1 + 4);
    consumed.init(state_warps);
    retired.init(1);
  }
};

static_assert(sizeof(Shared) <= kSharedBytes);

}  // namespace gdn
