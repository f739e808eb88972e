// The Hopper attention kernel's parameters. Shared by host and device.
#pragma once

#include "attention/call.h"
#include "common/tensor_map.h"
#include "generated/attention_hopper_variant.h"

namespace attention {

constexpr int kThreads = 128 * (variant::kStrips + 1);
constexpr int kBands = 4 * variant::kStrips;
constexpr int kSharedBytes = 227 * 1024;

// Of a cache's map, from one page to the next and from one row to the next.
struct MapSteps {
  int32_t page, row;
};

struct Parameters {
  TensorMap q, k, v;  // see host/tensor_map.h
  Call call;
  MapSteps k_steps, v_steps;
  int32_t piece_rows;  // A block of keys arrives in pieces, each from one page.
};

}  // namespace attention
