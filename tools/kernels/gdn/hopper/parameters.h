// The Hopper kernels' parameters. Shared by host and device.
#pragma once

#include "common/tensor_map.h"
#include "gdn/launch_plan.h"
#include "generated/gdn_hopper_args.h"

namespace gdn {

constexpr int kThreads = 512;
constexpr int kSharedBytes = 227 * 1024;

struct Problem {
  Args args;
  LaunchPlan plan;
};

struct Parameters {
  TensorMap q, k, v, output;  // see host/tensor_map.h
  Problem problem;
};

}  // namespace gdn
