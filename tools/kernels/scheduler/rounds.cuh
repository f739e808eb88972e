// A sequence is cut into one or more segments, which two rounds of `args.blocks` blocks cover.
//
//   summarise   the outputs of a cut sequence's first segment, and M and N of its middle segments
//   finish      the outputs of every other segment; the plain route is this alone, with no cuts
//
// A launch has one round, or both in that order.
#pragma once

#include "common/access.cuh"
#include "scheduler/plan.h"

namespace scheduler {

DEVICE bool summarises(const LaunchPlan& plan) {
  return static_cast<uint32_t>(ptx::block_index()) < plan.summarising_blocks;
}

// The block's index in its round.
DEVICE int own_block(const LaunchPlan& plan) {
  const uint32_t block = ptx::block_index();
  return lesser(block, block - plan.summarising_blocks);
}

}  // namespace scheduler
