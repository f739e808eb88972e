// Several tokens of KDA a step on the CPU, or one.
#pragma once

#include "delta/cpu/steps.h"
#include "generated/kda_steps_cpu_args.h"
#include "kda/checks.h"
#include "kda/cpu/gates.h"

namespace kda::steps {

using namespace kda::cpu;

inline void take_token(Strip& strip, StripVector& output, const Token<Args>& token) {
  const Args& args = token.args;
  KeyVector decays;
  row_of(args.a, {token.batch, token.index, token.place.head, 0}, args.key_dim).load(decays);
  Decays(args, token.place.head).from_gates(decays);
  strip.decay(decays);
  const float b = token.gate(args.b);
  token.take(strip, output, 1, args.beta_is_logit ? delta::cpu::sigmoid(b) : b);
}

inline void launch(const Args& args, DLDevice) {
  check_gates(args);
  run_steps(args, take_token);
}

}  // namespace kda::steps
