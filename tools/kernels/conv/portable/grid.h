// The convolution's grid: first the sequences' blocks, then the runs'. Shared by host and device.
#pragma once

#include "common/divisor.h"

namespace conv {

constexpr int kBlockThreads = 128;
// A sequence's thread has one channel, so that a warp's accesses to a state lie close together.
constexpr int kRunChannels = 4;

struct Grid {
  Divisor by_sequence, by_run;
  uint32_t sequence_blocks, run_blocks;  // for each
  uint32_t first_run_block, runs;
};

template <class Args>
struct BasicParameters {
  Grid grid;
  Args args;
};

}  // namespace conv
