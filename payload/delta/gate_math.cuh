// Generated from tools/kernels/delta/gate_math.cuh. Do not edit.
// The functions behind the fused options, which prefill and decode share.
#pragma once

#include "common/access.cuh"
#include "common/sigmoid.cuh"

namespace delta {

// log2(x), given x - 1 as well. The hardware's absolute error near 1 would add up over the
// thousands of tokens that such a gate remembers.
DEVICE float log2_near_one(float x, float excess) {
  const float series = excess * (kLog2E + excess * (-kLog2E / 2 + excess * (kLog2E / 3)));
  return excess * excess < 0x1p-12f ? series : ptx::log2(x);
}

// log2(1 + 2^x). A NaN comes through the second term.
DEVICE float softplus2(float x) {
  const float small = ptx::exp2(-ptx::magnitude(x));
  return ptx::maximum(x, 0.0f) + log2_near_one(1.0f + small, small);
}

// What a head's raw gates have in common.
struct alignas(8) HeadDecay {
  float rate, bias;
};

DEVICE HeadDecay head_decay(float a_log, float dt_bias) {
  return {-ptx::exp2(a_log * kLog2E), dt_bias};
}

DEVICE float log2_of_raw_gate(float gate, HeadDecay head) {
  return head.rate * softplus2((gate + head.bias) * kLog2E);
}

DEVICE float reciprocal_norm(float sum_of_squares) { return ptx::rsqrt(sum_of_squares + 1e-6f); }

}  // namespace delta
