// The parameters of a step of several tokens. Shared by host and device.
#pragma once

#include "common/divisor.h"
#include "delta/steps/layout.h"

namespace delta::steps {

// Rows for each lane, in one pass.
constexpr int kDenseRows = 4, kStridedRows = 2, kAnySizeRows = 2;

template <class Args>
struct BasicParameters {
  Divisor by_parts, by_heads, by_group;  // a group is the value heads of one key head
  uint32_t parts, passes;                // a head's blocks, and a block's tiles
  uint32_t sequences;
  float scale;
  Pool pool, kept;  // `kept` is the pool or the buffer, and takes the state after each token
  int64_t kept_step_stride;
  Args args;
};

// A block's shared memory: each group of lanes stages one step. A tree adds the initial state.
constexpr int kStagedSteps = kPassRows;
constexpr int staged_bytes(int columns) { return kStagedSteps * (16 * columns + 64); }
constexpr int tree_bytes(int columns, int rows) { return 4 * columns * rows * kPassRows; }

}  // namespace delta::steps
