// Generated from tools/kernels/carry/locate/checks.h. Do not edit.
// What both launchers check beyond their generated code.
#pragma once

#include "carry/locate/slice.h"
#include "host/ffi.h"

namespace carry {

template <class Args>
void check_slice(const Args& args) {
  using ffi::require;
  require(args.rank >= 0 && args.rank < args.ranks && args.tokens >= 0 &&
              args.tokens <= INT32_MAX / args.ranks,
          "the rank or its count of tokens is out of range");
  require(args.sequences >= 0 && args.runs < INT32_MAX - 64, "cu_seqlens is empty or too long");
  require(args.role_count == kRoles && args.cut_count == kCuts && args.note_count == kNotes &&
              args.edges >= 2 && args.runs == args.sequences + args.edges - 2 &&
              args.run_offsets == args.runs + 1,
          "a result has the wrong shape");
  require(args.roles.stride[1] == 1 || args.runs <= 1, "the roles' rows must be dense");
  require(args.cuts.stride[1] == 1, "the cuts' rows must be dense");
}

}  // namespace carry
