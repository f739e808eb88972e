// Generated from tools/kernels/gdn/cpu/token.h. Do not edit.
// One token of GDN's decode or speculation, whose gates are raw.
#pragma once

#include "delta/cpu/token.h"

namespace gdn::cpu {

using namespace delta::cpu;

template <class Args>
void take_token(Strip& strip, StripVector& output, const Token<Args>& token) {
  const Args& args = token.args;
  const HeadDecay decay = load_head_decay(args.a_log, args.dt_bias, token.place.head);
  const float alpha = expf(decay.log_of_raw_gate(token.gate(args.a)));
  token.take(strip, output, alpha, sigmoid(token.gate(args.b)));
}

}  // namespace gdn::cpu
