// Several tokens a step: the kernels that launch.h chooses between. A family first defines `Rule`:
//
//   Args, Element
//   Gate<Tile>       see staging.cuh
//   kNarrowBlocks    Arithmetic bounds a 16-bit pool, so an SM takes as many as fit with no spill.
//   kOtherBlocks     the same for the rarer kernels
#pragma once

#include "delta/steps/block.cuh"

namespace delta::steps {

using Parameters = BasicParameters<Rule::Args>;

template <class Tile>
DEVICE void run(const Parameters& p) {
  take_steps<Rule::Element, Tile, Rule::Gate<Tile>>(p);
}

KERNEL(kBlockThreads, 4) delta_steps_fp32(GRID_CONSTANT Parameters p) {
  run<DenseTile<Fp32, kDenseRows>>(p);
}

KERNEL(kBlockThreads, Rule::kNarrowBlocks) delta_steps_bf16(GRID_CONSTANT Parameters p) {
  run<DenseTile<ptx::Bf16, kDenseRows>>(p);
}

KERNEL(kBlockThreads, Rule::kNarrowBlocks) delta_steps_fp16(GRID_CONSTANT Parameters p) {
  run<DenseTile<ptx::Fp16, kDenseRows>>(p);
}

KERNEL(kBlockThreads, Rule::kOtherBlocks) delta_steps_bf16_stochastic(GRID_CONSTANT Parameters p) {
  run<DenseTile<ptx::Bf16, kDenseRows, true>>(p);
}

KERNEL(kBlockThreads, Rule::kOtherBlocks) delta_steps_fp16_stochastic(GRID_CONSTANT Parameters p) {
  run<DenseTile<ptx::Fp16, kDenseRows, true>>(p);
}

KERNEL(kBlockThreads, Rule::kOtherBlocks) delta_steps_strided(GRID_CONSTANT Parameters p) {
  run<StridedTile<kStridedRows>>(p);
}

KERNEL(kBlockThreads, Rule::kOtherBlocks - 1) delta_steps_any_size(GRID_CONSTANT Parameters p) {
  run<AnySizeTile<kAnySizeRows>>(p);
}

}  // namespace delta::steps
