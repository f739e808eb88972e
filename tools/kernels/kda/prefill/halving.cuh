// The decayed products of channels with any gates: see operands.cuh.
//
// A pair of tokens is split at a point between them, so that neither factor is above 1. The step is
// halved again and again, and each pair is taken at the level where the two part. Going up from
// single tokens, the later half of each group gets the whole decay of the earlier half in its
// erasers and queries, and the earlier half gets that of the later in its keys. Above the top
// level, the same operands are the ones that meet the state.
#pragma once

#include "kda/prefill/operands.cuh"

namespace kda {

constexpr int kLevels = 3;  // within half a step
using LevelSums = GramQuarter[kLevels][2];

DEVICE void add_halved_block(Grams& grams, LevelSums& sums, const Operands& step, uint32_t block) {
  Patch before, e, q, k;
  Patch decay;  // over the group of tokens that the lane has reached
  step.load_logs(decay, block);
  step.load_logs<true>(before, block);
  step.load(e, q, k, grams, block, step.args.erase_gate.present, step.args.l2norm);
  auto join = [&](int half, int channel, bool later, float other) {
    e[half][channel] = later ? e[half][channel] * other : e[half][channel];
    q[half][channel] = later ? q[half][channel] * other : q[half][channel];
    k[half][channel] = later ? k[half][channel] : k[half][channel] * other;
  };
#pragma unroll
  for (int half = 0; half < 2; ++half) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      decay[half][i] = ptx::exp2((decay[half][i] - before[half][i]) * step.gates.unit());
      join(half, i, true, decay[half][i]);
    }
#pragma unroll
    for (int level = 0; level < kLevels; ++level) {
      const HalfStep rounded(e[half], q[half], k[half]);
      rounded.read(sums[level][half], rounded);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float other = ptx::shuffle_xor(decay[half][i], 4 << level);
        decay[half][i] *= other;
        join(half, i, step.lane & 4 << level, other);
      }
    }
  }
  HalfStep(e[1], q[1], k[1]).read(grams.corner, {e[0], q[0], k[0]});
#pragma unroll
  for (int i = 0; i < 8; ++i) join(i / 4, i % 4, i / 4, decay[1 - i / 4][i % 4]);
  step.store(e, kEraserPanels, block);
  step.store(q, kQueryPanels, block);
  step.store(k, kKeysPanels, block);
}

// For diagonal quarters that are still zero.
DEVICE void make_halved(Grams& grams, const Operands& step, uint32_t groups) {
  LevelSums sums = {};
  for_each_group(groups, [&](uint32_t first) {
#pragma unroll 1
    for (uint32_t block = first; block < first + kGroupBlocks; ++block)
      add_halved_block(grams, sums, step, block);
  });
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int half = i / 4, entry = i % 4;
    const uint32_t apart = step.lane / 4 ^ (step.lane % 4 * 2 + entry % 2);
    const float near = apart >= 2 ? sums[1][half][entry] : sums[0][half][entry];
    grams.diagonal[half][entry] = apart >= 4 ? sums[2][half][entry] : near;
  }
}

}  // namespace kda
