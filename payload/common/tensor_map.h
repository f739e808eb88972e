// Generated from tools/kernels/common/tensor_map.h. Do not edit.
// The driver's opaque description of a tensor, which the host encodes and TMA reads.
#pragma once

#include "common/tensor.h"

struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

// The rows in the window of a ragged map: see host/tensor_map.h.
constexpr int32_t kRaggedWindow = 1 << 30;
