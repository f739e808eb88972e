// The CPU launcher: checks what the generated code cannot, then spreads the tasks over threads.
#pragma once

#include "gdn/prefill/cpu/task.h"

namespace gdn {

inline void launch(const Args& args, DLDevice) {
  delta::cpu::check_shapes(args, {args.q_heads, args.k_heads, args.v_heads});
  cpu::check_gates(args);
  delta::cpu::check_checkpoints(args);
  delta::cpu::run_sequences<cpu::Task>(args);
}

}  // namespace gdn
