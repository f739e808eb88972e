// Generated from tools/kernels/norm/checks.h. Do not edit.
// What the norm's launchers check beyond their generated code.
#pragma once

#include "host/ffi.h"

namespace gated_norm {

// Returns whether it is the backward pass.
template <class Args>
bool check_pass(const Args& args) {
  const bool backward = args.grad_output.present;
  ffi::require(args.output.present != backward && args.grad_x.present == backward &&
                   args.grad_gate.present == backward && args.grad_weight.present == backward,
               "a pass has either the output, or all four gradients");
  for (const auto* rows :
       {&args.gate, &args.output, &args.grad_output, &args.grad_x, &args.grad_gate}) {
    ffi::require(!rows->present || rows->dtype == args.x.dtype, "all rows must have x's dtype");
  }
  ffi::require(args.size > 0 && args.size < 1 << 30, "the rows' size is out of range");
  return backward;
}

}  // namespace gated_norm
