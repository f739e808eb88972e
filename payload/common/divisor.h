// Generated from tools/kernels/common/divisor.h. Do not edit.
// Division by a number that the host knows. A real one takes a kernel some 150 cycles.
#pragma once

#include "common/anywhere.h"

// x / d is x * multiplier >> shift, for x below 2^31. `divide` is in common/access.cuh.
struct Divisor {
  uint32_t multiplier, shift;
};

// d is from 1 to 2^31.
ANYWHERE Divisor divisor(uint32_t d) {
  uint32_t shift = 31;
  while (uint64_t{d} << 31 > uint64_t{1} << shift) ++shift;
  return {static_cast<uint32_t>(((uint64_t{1} << shift) + d - 1) / d), shift};
}
