// Generated from tools/kernels/gdn/steps/cpu/launch.h. Do not edit.
// Several tokens of GDN a step on the CPU.
#pragma once

#include "delta/cpu/steps.h"
#include "gdn/cpu/token.h"
#include "generated/gdn_steps_cpu_args.h"

namespace gdn::steps {

inline void launch(const Args& args, DLDevice) {
  delta::cpu::run_steps(args, cpu::take_token<Args>);
}

}  // namespace gdn::steps
