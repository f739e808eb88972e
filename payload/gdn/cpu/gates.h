// Generated from tools/kernels/gdn/cpu/gates.h. Do not edit.
// Turns the gate inputs, in whichever form the caller gave them, into alpha and beta.
#pragma once

#include "delta/cpu/gate_math.h"
#include "gdn/traits.h"

namespace gdn::cpu {

using namespace delta::cpu;

template <class Args>
void check_gates(const Args& args) {
  ffi::require(args.gate_mode >= kLinearGate && args.gate_mode <= kRawGate,
               "gate_mode must be 0, 1 or 2, got ", args.gate_mode);
  ffi::require(args.gate_mode != kRawGate || (args.a_log.present && args.dt_bias.present),
               "raw gates need a_log and dt_bias");
}

// One head's gates for a block of tokens. Fetching a block at once overlaps its cache misses.
template <class Args>
class Gates {
 public:
  static constexpr int kTokens = 64;

  Gates(const Args& args, int64_t head) : args_(args), head_(head) {
    if (args.gate_mode == kRawGate) decay_ = load_head_decay(args.a_log, args.dt_bias, head);
  }

  void load(int64_t first_token, int count) {
    if (args_.g.present) row_of(args_.g, {first_token, head_}, count, 0).load(g_);
    if (args_.beta.present) row_of(args_.beta, {first_token, head_}, count, 0).load(beta_);
  }

  float alpha(int index) const {
    if (!args_.g.present) return 1;
    return args_.gate_mode == kLinearGate ? scalars(g_)[index] : expf(log_alpha(index));
  }

  float beta(int index) const {
    if (!args_.beta.present) return 1;
    const float beta = scalars(beta_)[index];
    return args_.beta_is_logit ? sigmoid(beta) : beta;
  }

  // These two are for log gates and raw gates: log(alpha), and its derivative by g.
  float log_alpha(int index) const {
    const float g = scalars(g_)[index];
    return args_.gate_mode == kLogGate ? g : decay_.log_of_raw_gate(g);
  }

  float log_alpha_slope(int index) const {
    if (args_.gate_mode == kLogGate) return 1;
    return -decay_.rate * sigmoid(scalars(g_)[index] + decay_.bias);
  }

  // The derivative of beta by what the caller gave for it. 1 - beta would cancel near 1.
  float beta_slope(int index) const {
    return args_.beta_is_logit ? beta(index) * sigmoid(-scalars(beta_)[index]) : 1;
  }

 private:
  Floats g_[kTokens / kLanes];
  Floats beta_[kTokens / kLanes];
  const Args& args_;
  int64_t head_;
  HeadDecay decay_ = {};
};

}  // namespace gdn::cpu
