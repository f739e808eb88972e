// The decayed products of bf16 channels that are not steep: see operands.cuh.
//
// Every pair of tokens is split at the same place, a power of two near the middle of the step's
// decay. So one product serves them all. The factors lie within 2^-64 and 2^64, which leaves half
// of bf16's range to the data. Entries above the diagonal may overflow, and are dropped. What meets
// the state has its true factor, of at most 1.
#pragma once

#include "kda/prefill/operands.cuh"

namespace kda {

// One block, from shared memory to what replaces it there.
struct CentredBlock {
  Patch logs, e, q, k;
  Float4 centre, rest;
  Centres::Scale scale;

  DEVICE void load(Grams& grams, const Operands& step, const Centres& centres, uint32_t block,
                   bool erases, bool normalises) {
    const uint32_t own = 4 * block + step.lane % 4;
    centre = centres.centre[own];
    step.load_logs(logs, block);
    step.load(e, q, k, grams, block, erases, normalises);
    rest = centres.rest[own];
    scale = centres.scale[own];
  }

  DEVICE void finish(Grams& grams, const Operands& step, uint32_t block) {
    Patch last;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int half = i / 4, channel = i % 4;
      const float log =
          ptx::multiply_add(logs[half][channel], step.gates.unit(), -centre.of[channel]);
      const float factor = ptx::exp2(log);
      e[half][channel] *= factor;
      q[half][channel] *= factor;
      k[half][channel] *= ptx::exp2(-log);
      last[half][channel] = k[half][channel] * rest.of[channel];
    }
    const HalfStep halves[] = {{e[0], q[0], k[0]}, {e[1], q[1], k[1]}};
    halves[0].read(grams.diagonal[0], halves[0]);
    halves[1].read(grams.diagonal[1], halves[1]);
    halves[1].read(grams.corner, halves[0]);
#pragma unroll
    for (int queries = 0; queries < 2; ++queries) {
      Fragment scaled;
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        const uint32_t centred = halves[quarter % 2].readers[quarter / 2 * 2 + queries];
        scaled[quarter] = ptx::multiply_bf16(centred, scale.pairs[quarter / 2]);
      }
      step.store(scaled, queries ? kQueryPanels : kEraserPanels, block);
    }
    step.store(last, kKeysPanels, block);
  }
};

// A group's blocks are loaded together, so that each hides the other's waits. With erase gates
// there are no registers for that.
DEVICE void add_centred_groups(Grams& grams, const Operands& step, const Centres& centres,
                               uint32_t groups, bool erases, bool normalises) {
  for_each_group(groups, [&](uint32_t first) {
    CentredBlock blocks[kGroupBlocks];
#pragma unroll
    for (uint32_t i = 0; i < kGroupBlocks; ++i) {
      blocks[i].load(grams, step, centres, first | i, erases, normalises);
      if (erases) blocks[i].finish(grams, step, first | i);
    }
#pragma unroll
    for (uint32_t i = 0; i < kGroupBlocks && !erases; ++i) blocks[i].finish(grams, step, first | i);
  });
}

// KDA's two cases have a loop each.
DEVICE void add_centred(Grams& grams, const Operands& step, const Centres& centres,
                        uint32_t groups) {
  const bool normalises = step.args.l2norm;
  if (step.args.erase_gate.present)
    add_centred_groups(grams, step, centres, groups, true, normalises);
  else if (normalises) add_centred_groups(grams, step, centres, groups, false, true);
  else add_centred_groups(grams, step, centres, groups, false, false);
}

}  // namespace kda
