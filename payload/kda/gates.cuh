// Generated from tools/kernels/kda/gates.cuh. Do not edit.
// The log decay of a channel, from its raw gate.
#pragma once

#include "delta/gate_math.cuh"

namespace kda {

class RawGates {
 public:
  // A `lower_bound` of 0 stands for none.
  DEVICE RawGates(float a_log, float lower_bound)
      : rate_(ptx::exp2(a_log * kLog2E)), lower_bound_(lower_bound) {}

  // Turns gates that have their bias into natural logarithms.
  template <int kCount>
  DEVICE void to_logs(float (&gates)[kCount]) const {
    if (lower_bound_ < 0.0f) {
      for (float& gate : gates) gate = lower_bound_ * sigmoid(rate_ * gate);
    } else {
      for (float& gate : gates) gate = -rate_ * (1 / kLog2E) * delta::softplus2(gate * kLog2E);
    }
  }

 private:
  float rate_, lower_bound_;
};

// The bits for `decode`. An absent bias is zero.
DEVICE uint32_t fetch_bias(const Tensor<2>& bias, int head, int channel) {
  if (!bias.present) return 0;
  return load_float_bits(bias.data, bias.dtype, head * bias.stride[0] + channel * bias.stride[1]);
}

}  // namespace kda
