// Generated from tools/kernels/conv/cpu/launch.h. Do not edit.
// The causal convolution on the CPU.
#pragma once

#include "conv/checks.h"
#include "conv/cpu/lanes.h"
#include "conv/forward.h"
#include "generated/conv_cpu_args.h"

namespace conv {

constexpr int64_t kRunTokens = 64;

inline void launch(const Args& args, DLDevice) {
  check_forward(args);
  const int64_t runs = (args.tokens + kRunTokens - 1) / kRunTokens;
  for_each_group(args, runs + args.sequences, [&](const CpuLanes& lanes, int64_t task) {
    if (task >= runs) return SequenceTask<CpuLanes, Args>(lanes, args, task - runs).run();
    take_run(lanes, args, task * kRunTokens, std::min((task + 1) * kRunTokens, args.tokens));
  });
}

}  // namespace conv
