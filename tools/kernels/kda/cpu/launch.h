// The CPU launcher for per-channel gates.
#pragma once

#include "kda/cpu/task.h"

namespace kda {

inline void launch(const Args& args, DLDevice) {
  delta::cpu::check_shapes(args, {args.q_heads, args.k_heads, args.v_heads});
  delta::cpu::run_sequences<cpu::Task>(args);
}

}  // namespace kda
