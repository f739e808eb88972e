// Generated from tools/kernels/kda/prefill/sm80/products.cuh. Do not edit.
// The state's products by mma.sync. Each warp reads the whole step.
#pragma once

#include "kda/prefill/shared.cuh"

namespace kda {

DEVICE void take_state_registers() {}
DEVICE void spare_registers() {}

// What follows from the result is not kept from step to step, for which there are no registers.
DEVICE uint32_t in_this_step(uint32_t) { return warp_index(); }

// S E^T, or S with the operand kFirst, and in 16 sums S Q^T too. Then S decays, and `meanwhile`
// runs.
template <Panel kFirst = kEraserPanels, int kCount, class Work>
DEVICE void read_state(float (&sums)[kCount], State& s, const Tile& slot, const Matrices& matrices,
                       const Problem&, Work meanwhile) {
#pragma unroll
  for (int block = 0; block < kKeyBlocks; ++block) {
    Fragment rounded;
    pack_fragment<Element>(rounded, s, block);
    for (int i = 0; i < kCount / 8; ++i) {
      portable::add_product<Element>(sums + 8 * i, rounded, &slot, panel_of(kFirst, block) + i,
                                     block % 4);
    }
    apply_decay(s, matrices, block);
  }
  meanwhile();
}

// S += U K, or U with another operand.
template <Panel kRight = kKeysPanels>
DEVICE void start_update(State& s, Fragment& u, const Tile& slot) {
#pragma unroll
  for (int block = 0; block < kKeyBlocks; ++block) {
    portable::add_product<Element, false>(&s[8 * block], u, &slot, panel_of(kRight, block),
                                          block % 4);
  }
}

DEVICE void finish_update(State&, Fragment&) {}

}  // namespace kda
