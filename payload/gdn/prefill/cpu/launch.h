// Generated from tools/kernels/gdn/prefill/cpu/launch.h. Do not edit.
// The CPU launcher: checks what the generated code cannot, then spreads the tasks over threads.
#pragma once

#include "gdn/prefill/cpu/task.h"
#include "host/ffi.h"

namespace gdn {

inline void launch(const Args& args, DLDevice) {
  delta::cpu::check_shapes(args, {args.q_heads, args.k_heads, args.v_heads});
  cpu::check_gates(args);
  ffi::require(args.checkpoint_every >= 0, "checkpoint_every must not be negative, got ",
               args.checkpoint_every);
  ffi::require(args.checkpoint_every == 0 || args.checkpoint_starts >= args.sequences,
               "checkpoint_cu_starts must have at least ", args.sequences, " entries, got ",
               args.checkpoint_starts);
  delta::cpu::run_sequences<cpu::Task>(args);
}

}  // namespace gdn
