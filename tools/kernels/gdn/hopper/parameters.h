// The parameters of a scan on Hopper, whose arguments are those of a prefill. Shared by host and
// device.
#pragma once

#include "common/tensor_map.h"
#include "gdn/traits.h"
#include "generated/gdn_hopper_args.h"

namespace gdn {

using Traits = PrefillTraits<Args, true>;

constexpr int kHeadDim = 128;
constexpr int kStateElements = kHeadDim * kHeadDim;
constexpr int kStateWarps = kHeadDim / 16;  // each keeps 16 rows of the state

constexpr int kThreads = 512;
constexpr int kSharedBytes = 227 * 1024;

// In the workspace of the CP route. From kSummarised on there is a flag for each block of a round,
// and then a claim for each.
enum Counter { kSlicesDrawn, kSlicesFinished, kBlocksPassed, kSummarised };

struct Problem {
  Args args;
  GateInputs gates;
  LaunchPlan plan;
};

struct Parameters {
  TensorMap q, k, v, output;  // see host/tensor_map.h
  TensorMap initial_states, final_states;
  bool swaps_initial, swaps_final;  // whether those exist
  Problem problem;
  Alternatives alternatives;  // for a kernel that chooses
  void* window_states;        // if the traits have windows
};

}  // namespace gdn
