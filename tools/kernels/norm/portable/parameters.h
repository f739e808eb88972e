// The norm's parameters. Shared by host and device.
#pragma once

#include "common/divisor.h"
#include "generated/norm_cuda_args.h"

namespace gated_norm {

// A team of threads, a power of two of them, shares a row. Each has 8 columns. Teams within a warp
// take two rows at a time, and wider ones have the largest block.
constexpr int kLaneColumns = 8;
constexpr int kNarrowThreads = 256, kWideThreads = 1024;

template <int kThreads>
struct Storage {
  float weight_sums[kThreads][kLaneColumns];
  float warp_sums[2][kThreads / 32];
};

struct Parameters {
  Divisor by_heads;
  uint32_t rows, blocks;
  uint32_t team_bits;  // the logarithm of a team's size
  float eps, reciprocal_size;
  Args args;
};

}  // namespace gated_norm
