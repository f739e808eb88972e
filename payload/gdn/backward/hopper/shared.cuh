// Generated from tools/kernels/gdn/backward/hopper/shared.cuh. Do not edit.
// The shared memory of the windows' kernel. A step is one head of one window, and a block numbers
// its steps in order. The tiles fill nearly all of it, so each has one place, which is refilled as
// soon as a step has used it.
#pragma once

#include "common/ring.cuh"
#include "gdn/backward/hopper/parameters.h"
#include "gdn/gates.cuh"
#include "mma/sm90/product.cuh"

namespace gdn::backward {

using Traits = BasicTraits<Args>;

// The gradient of a linear gate is that of its logarithm, divided by the gate. Where that is below
// 2^kSoftFloor, the division would magnify fp32's rounding. So a step of its own then sums the
// pairs of tokens with the gates raised to that floor, which errs by about as much as the floor is.
constexpr float kSoftFloor = -10.0f;

// D_ij = c_i / c_j is a reader's factor times a writer's, which spares an exp2 for each pair of
// tokens. A window whose gates' product is below 2^kSteep would take those factors out of range. It
// has factors of 1, and takes the exp2 of each difference.
constexpr float kSteep = -96.0f;

struct alignas(16) Order {
  enum Flag : uint32_t {
    kOpens = 1,          // It has new Q and K.
    kClosesQueries = 2,  // dQ is complete after it.
    kClosesKeys = 4,
    kOnlyPairs = 8,  // that step
    kNoPairs = 16,   // the one after it
    kEndsSequence = 32,
    kOpensKeys = 64,  // dK starts from zeros, as dQ does with kOpens.
  };
  int32_t token, length;  // 0 at the end
  int32_t head;
  uint32_t flags;
  int32_t q_head, k_head;
  int32_t state;  // the index of S and G
};

using TokenRows = Tile[2][2];  // by half of the window, and half of the columns
using TokenVector = ColumnVector[2];

// The norms are reciprocal, and have their operands' numbers. A writer's factor is its beta over
// its factor as a reader.
enum Vector { kQueryNorms, kKeyNorms, kLogs, kReaders, kWriters, kVectors };
// What is loaded and freed together, in the order in which a step frees it.
enum Group { kStateGroup, kOutputGroup, kValueGroup, kKeyGroup, kGroups };

struct WindowStorage {
  TokenRows operands[kOperands];
  RightSquare states[2];  // S before the window, and G after it
  TokenVector vectors[kVectors];
  Order orders[kOrders];
  float state_sums[2 * kRowWarps];

  Ring<kOrders> planned;
  Ring<1> gates_ready;
  Ring<1> loaded[kGroups];
  Ring<1> used[kGroups];  // With the values, the gates are free and the step's sums are stored.
  Ring<1> sums_read;

  // An order stays until the step after the next is over, which waits for its sums to be read.
  DEVICE const Order& await(uint32_t n) {
    planned.wait(n);
    return ptx::shared_element(orders, n % kOrders);
  }

  // A warp's part of <S, G>.
  DEVICE float& state_sum(uint32_t n, uint32_t warp) {
    return ptx::shared_element(state_sums, n % 2 * kRowWarps + warp);
  }

  DEVICE void init_barriers() {
    planned.init(kWarpArrivals);
    gates_ready.init(kWarpArrivals);
    for (Ring<1>& ring : loaded) ring.init(1);
    for (Ring<1>& ring : used) ring.init(kRowWarps * kWarpArrivals);
    sums_read.init(kWarpArrivals);
  }
};

static_assert(sizeof(WindowStorage) <= kSharedBytes);

DEVICE GateScratch& own_scratch(const WindowParameters& parameters) {
  return ptx::in_global_memory(parameters.scratch)[ptx::block_index()];
}

// Each lane of a warp has four neighbouring tokens.
DEVICE Float4& own_tokens(GateScratch::PerToken& values) {
  static_assert(kLaneTokens == 4);
  return reinterpret_cast<Float4*>(values)[ptx::opaque(lane_index())];
}

}  // namespace gdn::backward
