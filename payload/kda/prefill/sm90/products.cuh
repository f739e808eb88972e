// Generated from tools/kernels/kda/prefill/sm90/products.cuh. Do not edit.
// The state's products by wgmma. Four warps read a step once between them.
#pragma once

#include "kda/prefill/shared.cuh"
#include "mma/sm90/product.cuh"

namespace kda {

// Each warpgroup calls one of these first.
DEVICE void take_state_registers() { ptx::grow_registers<144>(); }
DEVICE void spare_registers() { ptx::shrink_registers<112>(); }

DEVICE uint32_t in_this_step(uint32_t warp) { return warp; }

// S E^T, or S with the operand kFirst, and in 16 sums S Q^T too. Then S decays, and `meanwhile`
// runs.
template <Panel kFirst = kEraserPanels, int kCount, class Work>
DEVICE void read_state(float (&sums)[kCount], State& s, const Tile& slot, const Matrices& matrices,
                       const Problem& problem, Work meanwhile) {
  hopper::finish(s);  // It has. But ptxas does not see that, and would wait for the next product.
  Fragment rounded[kKeyBlocks];
#pragma unroll
  for (int block = 0; block < kKeyBlocks; ++block) pack_fragment<Element>(rounded[block], s, block);
  hopper::pin(rounded);
  ptx::wgmma_fence();
  const uint64_t panels = hopper::describe(&slot, 0);
#pragma unroll
  for (int block = 0; block < kKeyBlocks; ++block) {
    const int offset = panel_of(kFirst, block) * kPanelBytes + block % 4 * 32;
    ptx::wgmma<Element, false>(sums, rounded[block], panels + offset / 16, block > 0);
  }
  ptx::wgmma_commit();
  hopper::under_product(problem.slots, [&] {
#pragma unroll
    for (int block = 0; block < kKeyBlocks; ++block) apply_decay(s, matrices, block);
  });
  meanwhile();
  hopper::finish(sums);
  hopper::pin(rounded);
}

// S += U K, or U with another operand.
template <Panel kRight = kKeysPanels>
DEVICE void start_update(State& s, Fragment& u, const Tile& slot) {
  ptx::pin(s);
  ptx::pin(u);
  ptx::wgmma_fence();
  const uint64_t keys = hopper::describe(&slot, kRight * kPanelBytes, kNextKeyPanel * kPanelBytes);
  ptx::wgmma<Element, true>(s, u, keys, true);
  ptx::wgmma_commit();
}

DEVICE void finish_update(State& s, Fragment& u) {
  hopper::finish(s);
  ptx::pin(u);
}

}  // namespace kda
