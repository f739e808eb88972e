// Launches the kernel that locates a slice.
#pragma once

#include "carry/locate/checks.h"
#include "generated/carry_locate_cuda_args.h"
#include "host/launch.h"

namespace carry {

constexpr cuda::Kernel kKernels[] = {{"carry_locate", 32, 0}};

static cuda::Program<1> program(kKernels);

static void attach(const void* cubin, size_t bytes) { program.attach(cubin, bytes); }

static void launch(Args args, DLDevice device) {
  check_slice(args);
  cuda::Program<1>::Scope(program, device).launch(0, 1, args, false);
}

}  // namespace carry
