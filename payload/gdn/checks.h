// Generated from tools/kernels/gdn/checks.h. Do not edit.
// What both CUDA launchers of GDN prefill check about the gates.
#pragma once

#include "delta/checks.h"
#include "gdn/traits.h"

namespace gdn {

template <class Args>
GateInputs checked_gates(const Args& args) {
  ffi::require(args.gate_mode != kRawGate || (args.a_log.present && args.dt_bias.present),
               "raw gates need a_log and dt_bias");
  return {view_gate(args.g, args), view_gate(args.beta, args),
          args.g.present ? static_cast<GateMode>(args.gate_mode) : kLinearGate,
          args.beta.present && args.beta_is_logit};
}

}  // namespace gdn
