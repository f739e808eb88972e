// Generated from tools/kernels/kda/cpu/gates.h. Do not edit.
// Turns a token's gates for one head into the decay of each channel.
#pragma once

#include "cpu/math.h"
#include "delta/cpu/gate_math.h"
#include "delta/cpu/tasks.h"

namespace kda::cpu {

using namespace delta::cpu;

// e^x for x <= 88, to about an ulp. Minus infinity gives 0, and NaN stays.
inline Floats exponential(Floats x) {
  constexpr float kRounder = 0x1.8p23f, kLn2High = 0x1.62e4p-1f, kLn2Low = 0x1.7f7d1cp-20f;
  const Floats bounded = x > 88.0f ? Floats{} + 88.0f : x;
  const Floats shifted = bounded * 1.44269504f + kRounder, whole = shifted - kRounder;
  const Floats rest = bounded - whole * kLn2High - whole * kLn2Low;
  Floats series = Floats{} + 1.0f;
  for (int term = 7; term > 0; --term) series = series * (rest * (1.0f / term)) + 1.0f;
  return x < -87.0f ? Floats{} : series * from_bits((bits_of(shifted) + 127) << 23);
}

// log(1 + e^x), from log(1 + y) = 2 artanh(y / (2 + y)).
inline Floats softplus(Floats x) {
  const Floats small = exponential(x < 0 ? x : -x), z = small / (2 + small);
  Floats series = {};
  for (int term = 15; term > 0; term -= 2) series = series * (z * z) + 2.0f / term;
  return larger(x, Floats{}) + z * series;
}

class Decays {
 public:
  template <class Args>
  Decays(const Args& args, int64_t head)
      : vectors_(vectors_for(args.key_dim)), raw_(args.raw_gates), lower_bound_(args.lower_bound) {
    if (raw_) rate_ = expf(float_at(args.a_log, head));
    if (raw_ && args.dt_bias.present) row_of(args.dt_bias, {head, 0}, args.key_dim).load(bias_);
  }

  // In place.
  void from_gates(Floats* gates) const {
    for (int i = 0; i < vectors_; ++i) {
      gates[i] = exponential(raw_ ? log_of(gates[i] + bias_[i]) : gates[i]);
    }
  }

 private:
  Floats log_of(Floats x) const {
    return lower_bound_ < 0 ? lower_bound_ * ::cpu::sigmoid(rate_ * x) : -rate_ * softplus(x);
  }

  KeyVector bias_ = {};
  int vectors_;
  bool raw_;
  float lower_bound_, rate_ = 1;
};

}  // namespace kda::cpu
