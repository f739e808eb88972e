// Generated from tools/kernels/kda/backward/cuda/decays.cuh. Do not edit.
// The decays within each block of a lane's channels.
#pragma once

#include "delta/backward/windows/shared.cuh"
#include "generated/kda_backward_cuda_args.h"
#include "generated/kda_cuda_variant.h"
#include "generated/kda_cuda_variant_types.h"

namespace kda::backward {

namespace windows = delta::backward;
using windows::kBlock, windows::kBlocks, windows::Patch;

struct Variant {
  using Element = kda::variant::Element;
  using Args = backward::Args;
  static constexpr int kSlices = 1;
};

using View = windows::StepView<Variant>;
using Rounded = windows::Rounded<Variant::Element>;

// The logarithms of a lane's gates, in base 2.
struct Logs {
  static constexpr float kLeast = -128;  // which still gives exactly 0
  // Of a gate, and of a block, that centred.cuh can take.
  static constexpr float kLeastGentle = -14, kLeastGentleSum = -120;

  Patch own[kBlocks];

  // Turns `own` into running sums over each block. Returns whether all the warp's gates are gentle.
  DEVICE bool add_up() {
    float least = 0, least_sum = 0;
#pragma unroll
    for (int i = 0; i < 2 * kBlocks; ++i) {
      const int block = i / 2, c = i % 2;
      float sum = 0;
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        float& log = own[block].at(c, n);
        least = ptx::minimum(least, log);
        log = ptx::maximum_or_nan(log, kLeast);
        log = sum = n > 0 ? sum + log : log;
      }
      const float through = warp_running_sum<4>(sum);
      for (int n = 0; n < 4; ++n) own[block].at(c, n) += through - sum;
      least_sum = ptx::minimum(least_sum, through);
    }
    return !ptx::ballot(least < kLeastGentle || least_sum < kLeastGentleSum);
  }

  // The running sum through the last token of one of the four lanes.
  DEVICE float through(int block, int c, int quarter) const {
    return ptx::shuffle_within<4>(own[block].at(c, 3), quarter);
  }

  // The decays from after each token to where the running sum is the channel's point.
  DEVICE Patch until(int block, const float (&points)[2]) const {
    return Patch::of([&](int c, int n) { return ptx::exp2(points[c] - own[block].at(c, n)); });
  }
};

}  // namespace kda::backward
