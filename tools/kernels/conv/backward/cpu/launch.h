// The convolution's backward pass on the CPU. A task has all tokens of its channels, so the count
// of threads does not change the bits.
#pragma once

#include "conv/backward/walk.h"
#include "conv/checks.h"
#include "conv/cpu/lanes.h"
#include "generated/conv_backward_cpu_args.h"

namespace conv::backward {

constexpr int64_t kRunTokens = 512;  // One long sum would gather more rounding.

inline void launch(const Args& args, DLDevice) {
  check_backward(args);
  for_each_group(args, 1, [&](const CpuLanes& lanes, int64_t) {
    Walk<CpuLanes, Args> walk(lanes, args);
    CpuLanes::Value totals[kSums];
    for (int64_t from = 0; from < args.tokens; from += kRunTokens) {
      walk.take_run(from, std::min(from + kRunTokens, args.tokens));
      for (int i = 0; i < kSums; ++i) totals[i] = totals[i] + walk.sums[i], walk.sums[i] = {};
    }
    for (int tap = 0; tap < args.width; ++tap) {
      walk.filter.write(State::of(args.grad_weight, 0), tap, totals[walk.filter.unused + tap]);
    }
    const Tensor<1>& bias = args.grad_bias;
    if (bias.present) lanes.write(bias.data, bias.dtype, 0, bias.stride[0], totals[kMostTaps]);
    for (int sequence = 0; args.grad_initial_state.present && sequence < args.sequences;
         ++sequence) {
      walk.take_initial_state(sequence);
    }
  });
}

}  // namespace conv::backward
