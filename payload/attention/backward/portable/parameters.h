// Generated from tools/kernels/attention/backward/portable/parameters.h. Do not edit.
// The portable backward kernel's shared memory. Shared by host and device.
#pragma once

#include "attention/portable/parameters.h"
#include "common/anywhere.h"
#include "generated/attention_backward_portable_variant.h"

namespace attention {

constexpr bool kExact = variant::kDType == DType::kFloat32;

// Up to this head size the registers hold dK and dV together. Beyond it a step has only 32 rows,
// and the two streamed operands share their tiles.
constexpr int kNarrowSize = 128;

ANYWHERE bool is_narrow(int key_size, int value_size) {
  return !kExact && greater(key_size, value_size) <= kNarrowSize;
}

}  // namespace attention
