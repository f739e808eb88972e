// Generated from tools/kernels/gdn/prefill/cpu/gates.h. Do not edit.
// Turns the gate inputs, in whichever form the caller gave them, into alpha and beta.
#pragma once

#include "delta/cpu/gate_math.h"
#include "gdn/prefill/traits.h"
#include "generated/gdn_cpu_args.h"

namespace gdn::cpu {

using namespace delta::cpu;

// One head's gates for a block of tokens. Fetching a block at once overlaps its cache misses.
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
    const float g = scalars(g_)[index];
    if (args_.gate_mode == kLinearGate) return g;
    return expf(args_.gate_mode == kLogGate ? g : decay_.log_of_raw_gate(g));
  }

  float beta(int index) const {
    if (!args_.beta.present) return 1;
    const float beta = scalars(beta_)[index];
    return args_.beta_is_logit ? sigmoid(beta) : beta;
  }

 private:
  Floats g_[kTokens / kLanes];
  Floats beta_[kTokens / kLanes];
  const Args& args_;
  int64_t head_;
  HeadDecay decay_ = {};
};

}  // namespace gdn::cpu
