// Generated from tools/kernels/kda/cpu/launch.h. Do not edit.
// The CPU launcher for per-channel gates.
#pragma once

#include "kda/checks.h"
#include "kda/cpu/task.h"

namespace kda {

inline void launch(const Args& args, DLDevice) {
  delta::cpu::check_shapes(args, {args.q_heads, args.k_heads, args.v_heads});
  check_gates(args);
  delta::cpu::check_checkpoints(args);
  delta::cpu::run_sequences<cpu::Task>(args);
}

}  // namespace kda
