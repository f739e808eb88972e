// Launches the kernel that folds a chain.
#pragma once

#include "carry/fold/checks.h"
#include "carry/fold/portable/parameters.h"
#include "host/launch.h"

namespace carry {

constexpr cuda::Kernel kKernels[] = {{"carry_fold", 32 * kWarps, sizeof(SharedStorage)}};

static cuda::Program<1> program(kKernels);

static void attach(const void* cubin, size_t bytes) { program.attach(cubin, bytes); }

static void launch(Args args, DLDevice device) {
  check_chain(args);
  ffi::require(
      args.key_dim > 0 && args.key_dim % kSliceRows == 0 && args.value_dim % kBlockRows == 0,
      "the head sizes must be multiples of 32");
  if (const int64_t blocks = args.heads * args.rows / kBlockRows) {
    cuda::Program<1>::Scope(program, device).launch(0, blocks, args, false);
  }
}

}  // namespace carry
