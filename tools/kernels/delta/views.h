// How the delta rules' kernels address gates and states. Shared by host and device.
#pragma once

#include "common/tensor.h"

namespace delta {

// A gate with one value for each token and head, in the form that takes the fewest instructions to
// address.
struct GateView {
  const char* data;  // null if absent
  uint32_t token_bytes, head_bytes;
};

}  // namespace delta

// Whether neighbours in a row of a state can move together. `outer_strides` is the bitwise OR of
// the other axes' strides. As a function this loses its branches before it is inlined, and the
// kernels' code is then laid out differently.
#define HAS_PAIRS(data, bytes, column_stride, outer_strides)          \
  ((bytes) > 1 && (column_stride) == 1 && (outer_strides) % 2 == 0 && \
   (reinterpret_cast<uint64_t>(data) & (2 * (bytes) - 1)) == 0)
