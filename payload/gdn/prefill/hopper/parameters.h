// Generated from tools/kernels/gdn/prefill/hopper/parameters.h. Do not edit.
// The Hopper kernels' parameters. Shared by host and device.
#pragma once

#include "common/tensor_map.h"
#include "generated/gdn_hopper_args.h"
#include "scheduler/plan.h"

namespace gdn {

constexpr int kThreads = 512;
constexpr int kSharedBytes = 227 * 1024;

// In the workspace of the CP route. From kSummarised on there is a flag for each block of a round.
enum Counter { kSlicesDrawn, kSlicesFinished, kBlocksPassed, kSummarised };

struct Problem {
  Args args;
  LaunchPlan plan;
};

struct Parameters {
  TensorMap q, k, v, output;  // see host/tensor_map.h
  TensorMap initial_states, final_states;
  bool swaps_initial, swaps_final;  // whether those exist
  Problem problem;
};

}  // namespace gdn
