// Generated from tools/kernels/gdn/decode/parameters.h. Do not edit.
// The decode kernels' parameters. Shared by host and device.
//
// A small batch waits mostly for cold constants and instructions, so the launcher prepares a short
// struct from which every address follows in a few steps. All strides are in bytes.
#pragma once

#include "common/divisor.h"
#include "delta/steps/layout.h"

namespace gdn::decode_step {

using namespace delta::steps;

// Rows for each lane. For a dense fp32 state the plan decides.
constexpr int kNarrowPasses = 4, kStridedPasses = 1, kAnySizePasses = 4;

// Indexed by sequence and head.
struct View {
  char* data;
  uint32_t stride, head_stride;
};

struct Slots {
  const char* data;
  uint32_t stride;
  int32_t bytes;  // of an index; 0 if there are none, and sequence i has slot i
};

struct GateInput {
  View view;
  DType dtype;
};

struct Parameters {
  Divisor by_heads, by_group;  // a group is the value heads of one key head
  uint32_t heads, slots;
  uint32_t one;  // 1, which the compiler must not know
  Slots read, write;
  View q, k, v, output;
  GateInput a, b, a_log, dt_bias;
  float scale;
  bool l2norm;
  Pool state;
  uint32_t key_dim, value_dim;
};

}  // namespace gdn::decode_step
