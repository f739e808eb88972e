// Generated from tools/kernels/gdn/gate_math.cuh. Do not edit.
// The functions that turn raw gates into decays, in base 2.
#pragma once

#include "common/access.cuh"

namespace gdn {

constexpr float kLog2E = 1.4426950408889634f;

// log2(x), given x - 1 as well. The hardware's absolute error near 1 would add up over the
// thousands of tokens that such a gate remembers.
DEVICE float log2_near_one(float x, float excess) {
  const float series = excess * (kLog2E + excess * (-kLog2E / 2 + excess * (kLog2E / 3)));
  return excess * excess < 0x1p-12f ? series : ptx::log2(x);
}

// log2(1 + 2^x)
DEVICE float softplus2(float x) {
  const float small = ptx::exp2(lesser(x, -x));
  return greater(x, 0.0f) + log2_near_one(1.0f + small, small);
}

}  // namespace gdn
