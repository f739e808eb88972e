// Generated from tools/kernels/scheduler/rounds.cuh. Do not edit.
// A sequence is cut into one or more segments, which two rounds of `args.blocks` blocks cover.
//
//   summarise   the outputs of a cut sequence's first segment, and M and N of its middle segments
//   finish      the outputs of every other segment; the plain route is this alone, with no cuts
//
// A launch has one round, or both in that order. A block's `place` in it is its index, unless the
// kernel lets blocks trade places.
#pragma once

#include "common/access.cuh"
#include "scheduler/plan.h"

namespace scheduler {

DEVICE bool summarises(const LaunchPlan& plan, uint32_t place) {
  return place < plan.summarising_blocks;
}

// The block's index in its round.
DEVICE int own_block(const LaunchPlan& plan, uint32_t place) {
  return lesser(place, place - plan.summarising_blocks);
}

}  // namespace scheduler
