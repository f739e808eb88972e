// The parameters of attention's backward pass on Hopper. Shared by host and device.
#pragma once

#include "attention/backward/call.h"
#include "common/tensor_map.h"
#include "generated/attention_backward_hopper_variant.h"

namespace attention {

constexpr int kGroups = 2;  // warpgroups that multiply; one more loads
constexpr int kThreads = 128 * (kGroups + 1), kBands = 4 * kGroups;
constexpr int kSharedBytes = 227 * 1024;
constexpr bool kHasOnePass = variant::kHeadDim * variant::kQueriesInStep == kGroups * 64 * 64;

// For the jobs of one side: the first operand and the second. See host/tensor_map.h.
struct Maps {
  TensorMap kept[2], streamed[2];
};

struct Parameters {
  Maps of_keys, of_queries;
  Call call;
};

}  // namespace attention
