// The decayed products of bf16 channels that are not steep: see operands.cuh.
//
// Every pair of tokens is split at the same place, a power of two near the middle of the step's
// decay. So one product serves them all. The factors lie within 2^-64 and 2^64, which leaves half
// of bf16's range to the data. Entries above the diagonal may overflow, and are dropped. What meets
// the state has its true factor, of at most 1.
#pragma once

#include "kda/prefill/operands.cuh"

namespace kda {

template <bool kErases, bool kNormalises>
DEVICE void add_centred_block(Grams& grams, const Operands& step, const Centres& centres,
                              uint32_t block) {
  const uint32_t own = 4 * block + step.lane % 4;
  const Float4 centre = centres.centre[own], rest = centres.rest[own];
  const Centres::Scale scale = centres.scale[own];
  Patch logs, e, q, k, last;
  step.load_logs(logs, block);
  step.load(e, q, k, grams, block, kErases, kNormalises);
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

template <bool kErases, bool kNormalises>
DEVICE void add_centred_blocks(Grams& grams, const Operands& step, const Centres& centres,
                               uint32_t blocks) {
  for_each_block(blocks, [&](uint32_t block) {
    add_centred_block<kErases, kNormalises>(grams, step, centres, block);
  });
}

DEVICE void add_centred(Grams& grams, const Operands& step, const Centres& centres,
                        uint32_t blocks) {
  const bool erases = step.args.erase_gate.present, normalises = step.args.l2norm;
  if (erases && normalises) add_centred_blocks<true, true>(grams, step, centres, blocks);
  else if (erases) add_centred_blocks<true, false>(grams, step, centres, blocks);
  else if (normalises) add_centred_blocks<false, true>(grams, step, centres, blocks);
  else add_centred_blocks<false, false>(grams, step, centres, blocks);
}

}  // namespace kda
