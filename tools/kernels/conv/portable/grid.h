// The convolution's grid: first the sequences' blocks, then the runs'. Shared by host and device.
#pragma once

#include "common/divisor.h"

namespace conv {

constexpr int kBlockThreads = 128;
constexpr int kThreadChannels = 4;

struct Grid {
  Divisor by_task;
  uint32_t task_blocks, sequences, runs;
};

template <class Args>
struct BasicParameters {
  Grid grid;
  Args args;
};

}  // namespace conv
