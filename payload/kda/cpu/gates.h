// Generated from tools/kernels/kda/cpu/gates.h. Do not edit.
// Turns a token's gates for one head into the decay of each channel.
#pragma once

#include "cpu/math.h"
#include "delta/cpu/gate_math.h"
#include "delta/cpu/tasks.h"

namespace kda::cpu {

using namespace delta::cpu;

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
      gates[i] = ::cpu::exponential(raw_ ? log_of(gates[i] + bias_[i]) : gates[i]);
    }
  }

  // Of a raw gate's logarithm, for vector `n` of the channels.
  struct Slopes {
    Floats by_gate, by_a_log;
  };

  Slopes slopes(const Floats* gates, int n) const {
    const Floats x = gates[n] + bias_[n];
    if (lower_bound_ == 0) return {-rate_ * ::cpu::sigmoid(x), log_of(x)};
    const Floats by_gate = rate_ * log_of(x) * ::cpu::sigmoid(-rate_ * x);
    return {by_gate, by_gate * x};
  }

 private:
  Floats log_of(Floats x) const {
    return lower_bound_ < 0 ? lower_bound_ * ::cpu::sigmoid(rate_ * x)
                            : -rate_ * ::cpu::softplus(x);
  }

  KeyVector bias_ = {};
  int vectors_;
  bool raw_;
  float lower_bound_, rate_ = 1;
};

}  // namespace kda::cpu
