// Generated from tools/kernels/delta/cuts.cuh. Do not edit.
// What the state fix-ups have in common. A fix-up walks a cut sequence's middle segments with
// S_out = S_in M + N, and leaves the true state at each cut in place of N. Its products have
// TF32's precision, which is four times as accurate as bf16 here.
#pragma once

#include "ptx/matrix.cuh"
#include "scheduler/sequences.cuh"

namespace delta {

using namespace scheduler;

// An element of S_out, from those of S_in, N and the product. Where little is forgotten, M is
// nearly the identity and alike in every segment. What the product has `dropped` from its diagonal
// would then add up linearly with the cuts, so it is put back.
DEVICE float across_segment(float before, float n, float product, float dropped) {
  return n + (product + before * dropped);
}

// Of a scan's batch, those with middle segments.
DEVICE uint32_t lanes_to_fix_up(const Sequence& own) { return ptx::ballot(own.segments > 2); }

}  // namespace delta
