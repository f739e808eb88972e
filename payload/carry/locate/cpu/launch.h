// Generated from tools/kernels/carry/locate/cpu/launch.h. Do not edit.
// Locates a slice on the CPU.
#pragma once

#include "carry/locate/checks.h"
#include "cpu/offsets.h"
#include "generated/carry_locate_cpu_args.h"

namespace carry {

inline void launch(const Args& args, DLDevice) {
  check_slice(args);
  const Slice<Args> slice{args};
  const auto offsets = cpu::read_offsets(args.cu_seqlens, args.sequences, args.ranks * args.tokens);
  slice.clear(0, 1);
  slice.offset(0) = slice.local(offsets[0]);
  for (int i = 0; i < args.sequences; ++i) slice.place(i, offsets[i], offsets[i + 1]);
  slice.add_pieces(0, 1);
}

}  // namespace carry
