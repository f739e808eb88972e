// Generated from tools/kernels/kda/backward/cuda/centred.cuh. Do not edit.
// The paths of gentle gates in bf16: see paths.cuh.
//
// A block's boundary is the middle of its decay, so its own paths are one more product. The paths
// through a gate are those that end at its token or later, less those that start there or later.
// Both sums use the same rounded operands, so a path that is in both cancels in fp32.
#pragma once

#include "kda/backward/cuda/paths.cuh"

namespace kda::backward {

struct Centred : Sweep {
  static constexpr bool kTakesOwnBlock = true;
  static constexpr int kUnrolled = kBlocks;

  float later[2];  // the paths through the first gate after the current block

  DEVICE void prepare(int block) {
    float middles[2];
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      middles[c] = 0.5f * logs.through(block, c, 3);
      strides[block][c] = ptx::exp2(block > 0 ? later[c] + middles[c] : middles[c]);
      strides[block + 1][c] = ptx::exp2(later[c] = middles[c]);
    }
    logs.own[block] = logs.until(block, middles);
  }

  DEVICE Patch of_sources(int block) const { return logs.own[block]; }
  DEVICE Patch of_sinks() const {
    return Patch::of([&](int c, int n) { return ptx::reciprocal(logs.own[kOwn].at(c, n)); });
  }

  DEVICE void begin() {
    later[0] = sums.through[0], later[1] = sums.through[1];
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) add_keys(later, block);
    for (int c = 0; c < 2; ++c) later[c] = QuadSums(later[c] * strides[kBlocks][c]).all();
  }

  DEVICE void enter(int, const Roles<Rounded>&) const {}

  DEVICE Patch leave(int, const Roles<Patch>&, const Roles<Rounded>& operands,
                     const Reached& reached, Roles<Patch>&) {
    Patch balance = Patch::of([&](int c, int n) {
      return operands.queries.at(c, n) * reached.sums.queries.at(c, n) +
             operands.erasers.at(c, n) * reached.sums.erasers.at(c, n) -
             operands.keys.at(c, n) * reached.sums.keys.at(c, n);
    });
    sum_from(balance);
    float after[2];
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      const QuadSums quad(balance.at(c, 0), view.quarter());
      after[c] = later[c] + quad.after(), later[c] += quad.all();
    }
    return Patch::of([&](int c, int n) { return after[c] + balance.at(c, n); });
  }
};

}  // namespace kda::backward
