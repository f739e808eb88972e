// Generated from tools/kernels/common/tensor_map.h. Do not edit.
// The driver's opaque description of a tensor, which the host encodes and TMA reads.
#pragma once

#include "common/tensor.h"

struct alignas(64) TensorMap {
  uint64_t opaque[16];
};
