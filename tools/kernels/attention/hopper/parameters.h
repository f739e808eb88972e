// The Hopper attention kernel's parameters. Shared by host and device.
#pragma once

#include "attention/schedule.h"
#include "common/tensor_map.h"
#include "generated/attention_hopper_args.h"
#include "generated/attention_hopper_variant.h"

namespace attention {

constexpr int kThreads = 128 * (variant::kStrips + 1);
constexpr int kSharedBytes = 227 * 1024;

struct Parameters {
  TensorMap q, k, v;  // see host/tensor_map.h
  Call<Args> call;
};

}  // namespace attention
