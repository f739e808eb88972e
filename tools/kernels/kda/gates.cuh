// The log decay of a channel, from its gate.
#pragma once

#include "delta/gate_math.cuh"

namespace kda {

// Gates become logarithms of at most 0. Times `unit`, they are in base 2.
class GateForm {
 public:
  // A `lower_bound` of 0 stands for none.
  template <class Args>
  DEVICE GateForm(const Args& args, uint32_t a_log_bits)
      : raw_(args.raw_gates), bounded_(args.lower_bound < 0) {
    take_head(args, a_log_bits);
  }

  template <class Args>
  DEVICE void take_head(const Args& args, uint32_t a_log_bits) {
    const float rate = ptx::exp2(decode(a_log_bits, args.a_log.dtype) * kLog2E);
    slope_ = bounded_ ? -rate * kLog2E : kLog2E;
    unit = !raw_ ? kLog2E : bounded_ ? -static_cast<float>(args.lower_bound) * kLog2E : rate;
  }

  DEVICE bool is_softplus() const { return raw_ && !bounded_; }

  // What a raw gate's function takes, in base 2.
  DEVICE float argument(float gate, float bias) const {
    return ptx::multiply_add(gate, slope_, bias * slope_);
  }

  // Gate i has bias i % kBiases.
  template <int kCount, int kBiases>
  DEVICE void to_logs(float (&gates)[kCount], const float (&biases)[kBiases]) const {
    if (!raw_) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) gates[i] = argument(gates[i], biases[i % kBiases]);
    if (bounded_) {
      for (float& gate : gates) gate = ptx::reciprocal(-1.0f - ptx::exp2(gate));
    } else {
      for (float& gate : gates) gate = minus_softplus2(gate);
    }
  }

  // Of a raw gate's natural logarithm.
  struct Slopes {
    float by_gate, by_a_log;
  };

  template <bool kSoftplus>
  DEVICE Slopes slopes(float gate, float bias) const {
    const float x = argument(gate, bias), small = ptx::exp2(-ptx::magnitude(x));
    const float larger = ptx::reciprocal(1.0f + small);  // of the sigmoid, and 1 less that
    if (kSoftplus) {
      return {-unit * larger * (x < 0 ? small : 1.0f), unit * (1 / kLog2E) * minus_softplus2(x)};
    }
    const float by_x = unit * (1 / kLog2E / kLog2E) * small * larger * larger;
    return {by_x * slope_, by_x * x};
  }

  float unit;

 private:
  // -log2(1 + 2^x), within 1e-5 of itself however small it is. There are too many channels for the
  // hardware's logarithm and a series beside it.
  DEVICE static float minus_softplus2(float x) {
    constexpr float kTerms[] = {-0.14944990f, 0.30643246f, -0.47064415f, 0.72068304f, -kLog2E};
    const float small = ptx::exp2(-ptx::magnitude(x));
    float ratio = 0.035683185f;
#pragma unroll
    for (const float term : kTerms) ratio = ptx::multiply_add(ratio, small, term);
    return ptx::multiply_add(ratio, small, ptx::minimum(-x, 0.0f));
  }

  const bool raw_, bounded_;
  float slope_;
};

// The bits for GateForm.
template <class Args>
DEVICE uint32_t fetch_a_log(const Args& args, int head) {
  const Tensor<1>& logs = args.a_log;
  uint32_t bits[1] = {};
  if (args.raw_gates)
    load_float_bits(bits, logs.data, logs.dtype, [&](int) { return head * logs.stride[0]; });
  return bits[0];
}

// The bits for `decode`, of channel(0), channel(1) and so on. An absent bias is zero.
template <int kCount, class Channel>
DEVICE void fetch_biases(uint32_t (&bits)[kCount], const Tensor<2>& bias, int head,
                         Channel channel) {
  for (uint32_t& each : bits) each = 0;
  if (!bias.present) return;
  load_float_bits(bits, bias.data, bias.dtype,
                  [&](int i) { return head * bias.stride[0] + channel(i) * bias.stride[1]; });
}

}  // namespace kda
