// The state's products by wgmma. Four warps read a step once between them.
#pragma once

#include "kda/prefill/shared.cuh"
#include "mma/sm90/product.cuh"

namespace kda {

// S E^T and S Q^T. Then S decays. There are registers for 64 rounded columns at a time.
DEVICE void read_state(Readings& sums, State& s, const Tile& slot, const Matrices& matrices,
                       const Problem& problem) {
  hopper::finish(s);  // It has. But ptxas does not see that, and would wait for the next product.
#pragma unroll
  for (int first = 0; first < kKeyBlocks; first += 4) {
    Fragment rounded[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) pack_fragment<Element>(rounded[i], s, first + i);
    hopper::pin(rounded);
    ptx::wgmma_fence();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int offset = panel_of(kEraserPanels, first) * kPanelBytes + 32 * i;
      ptx::wgmma<Element, false>(sums, rounded[i], hopper::describe(&slot, offset), first + i > 0);
    }
    ptx::wgmma_commit();
    hopper::under_product(first ? problem.slots : problem.preparers, [&] {
#pragma unroll
      for (int i = 0; i < 4; ++i) apply_decay(s, matrices, first + i);
    });
    hopper::finish(sums);
    hopper::pin(rounded);
  }
}

// S += U K
DEVICE void start_update(State& s, Fragment& u, const Tile& slot) {
  ptx::pin(s);
  ptx::pin(u);
  ptx::wgmma_fence();
  const uint64_t keys =
      hopper::describe(&slot, kKeysPanels * kPanelBytes, kNextKeyPanel * kPanelBytes);
  ptx::wgmma<Element, true>(s, u, keys, true);
  ptx::wgmma_commit();
}

DEVICE void finish_update(State& s, Fragment& u) {
  hopper::finish(s);
  ptx::pin(u);
}

}  // namespace kda
