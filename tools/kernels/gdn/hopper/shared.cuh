// The block's shared memory. Chunks are numbered in the order the block works on them, and chunk
// n uses slot n % depth of each ring.
#pragma once

#include "common/ring.cuh"
#include "gdn/gates.cuh"
#include "gdn/hopper/parameters.h"

namespace gdn {

constexpr uint32_t kStages = 3;
constexpr uint32_t kKeyStages = 4;  // keys are needed first and last
constexpr uint32_t kPlanDepth = 8;
constexpr uint32_t kInverseWarps = 2;
constexpr uint32_t kFixUpStages = 4;

// Per thread. The four warpgroups have 512 between them, and wgmma cannot use the first 24 or the
// last two. During a summary the Gram warps lend half of theirs to the state warps.
constexpr int kStateRegisters = 176, kGramRegisters = 96, kSupportRegisters = 64;
constexpr int kSummaryRegisters = 200, kSummaryGramRegisters = 48;

enum NamedBarrier {
  kGramBarriers = 1,  // one for each warpgroup
  kStateBarrier = 3,
  kFixUpBarrier,
  kTilesFree,
  kAllButPlanner,
  kPlannerAndLoader,
};

// Lets the compiler leave the other passes' code out of the direct kernel.
template <class Config>
DEVICE Pass known(Pass pass) {
  return Config::kDirect && pass != Pass::kEnd ? Pass::kOutputs : pass;
}

// Whether a pass takes the scan's own steps, or for M those of the state. A summary does not.
template <class Config>
DEVICE bool takes_steps(Pass pass) {
  return Config::Traits::kReverse ? pass <= Pass::kTransition : pass == Pass::kOutputs;
}

struct Stage {
  Tile q[2];
  Tile v[2];  // the output replaces it
  Tile squares[2];

  DEVICE Tile& t() { return squares[0]; }  // A, then T
  DEVICE Tile& p() { return squares[1]; }
};

struct SharedStorage {
  Tile keys[kKeyStages][2];
  Stage stages[kStages];
  Gates gate_slots[kPlanDepth];
  Chunk chunk_slots[kPlanDepth];
  // The planner's own, since its registers are scarce.
  Sequence sequences[32];
  HeadGates head_gates;
  HeadDecay head_decay;
  StatePlace outgoing;
  int32_t outgoing_head;

  int32_t first_token, end_token;  // of all sequences; set before the end is planned

  // In the order of a chunk's life. A role that takes every second chunk must still see every
  // phase of the barriers it waits on.
  static_assert(kKeyStages % kInverseWarps == 0 && kPlanDepth % kInverseWarps == 0);
  Ring<kPlanDepth> planned;
  Ring<kPlanDepth> gates_ready;
  Ring<kKeyStages> keys_loaded;
  Ring<kKeyStages> queries_loaded;
  Ring<kKeyStages> values_loaded;
  Ring<kKeyStages> gram_ready;  // A, P and the gates with the norms folded in
  Ring<kKeyStages> queries_used;
  Ring<kKeyStages> inverse_ready;
  Ring<kKeyStages> consumed;
  Ring<kPlanDepth> retired;

  // The fix-up's.
  Ring<kFixUpStages> transitions_loaded;
  int32_t slice;

  uint32_t place;  // see round_sync.cuh; the direct kernel has none
  Problem chosen;  // by the choosing kernel

  using Keys = Tile[2];
  DEVICE Keys& k(uint32_t n) { return ptx::shared_element(keys, n % kKeyStages); }
  DEVICE Stage& stage(uint32_t n) { return ptx::shared_element(stages, n % kStages); }
  DEVICE Gates& gates(uint32_t n) { return ptx::shared_element(gate_slots, n % kPlanDepth); }
  DEVICE Chunk& chunk(uint32_t n) { return ptx::shared_element(chunk_slots, n % kPlanDepth); }

  // Waits for chunk n's orders. The shuffle lets the compiler keep what depends on the pass in
  // uniform registers.
  template <class Config>
  DEVICE Pass await(uint32_t n) {
    planned.wait(n);
    return known<Config>(static_cast<Pass>(ptx::shuffle(static_cast<int>(chunk(n).pass), 0)));
  }

  DEVICE Gates::Step await_step(uint32_t n) {
    gates_ready.wait(n);
    Gates::Step step = gates(n).step;
    step.continues = ptx::ballot(step.continues);
    return step;
  }

  DEVICE void init_barriers(int state_warps) {
    planned.init(kHalfWarpArrivals);
    gates_ready.init(kHalfWarpArrivals);
    keys_loaded.init(1);
    queries_loaded.init(1);
    values_loaded.init(1);
    gram_ready.init(4 * kWarpArrivals);
    queries_used.init(state_warps * kWarpArrivals);
    inverse_ready.init(kWarpArrivals);
    consumed.init(state_warps * kWarpArrivals);
    retired.init(1);
    transitions_loaded.init(1);
  }
};

// For all that depends on the V split or the cuts. The rest is cheaper to read from `given`.
template <class Config>
DEVICE const Problem& in_force(const SharedStorage& shared, const Problem& given) {
  if constexpr (Config::kChooses) return shared.chosen;
  else return given;
}

// Which half of V the block takes. By a whole warp, so that it can stay in a uniform register.
template <class Config>
DEVICE int own_half(const SharedStorage& shared, const Problem& given) {
  const bool split = in_force<Config>(shared, given).args.split_values;
  if constexpr (Config::kDirect) return value_half(split, ptx::block_index());
  else return ptx::shuffle(value_half(split, shared.place), 0);
}

// Lets the compiler keep a value from shared memory in a uniform register.
template <class Config>
DEVICE bool uniform(bool value) {
  if constexpr (Config::kChooses) return ptx::ballot(value);
  else return value;
}

static_assert(sizeof(SharedStorage) <= kSharedBytes);

}  // namespace gdn
