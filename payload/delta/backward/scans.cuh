// Generated from tools/kernels/delta/backward/scans.cuh. Do not edit.
// What the two scans of every rule share: their order among the launches, and the states that they
// keep.
#pragma once

#include "common/tile.cuh"
#include "delta/backward/parameters.h"
#include "delta/fix_up.cuh"
#include "delta/state_io.cuh"

namespace delta::backward {

// A scan's planner lists its work inside this. The reverse scan waits for all earlier kernels, and
// only then lets the replay start. The replay does not end before the reverse scan has.
template <bool kBack, class Plan>
DEVICE void in_turn(Plan plan) {
  if (kBack) ptx::wait_previous_kernel();
  ptx::allow_next_kernel();
  plan();
  if (!kBack && ptx::block_index() + 1 == ptx::block_count()) ptx::wait_previous_kernel();
}

// A block of 16 x 16 of a kept state, rounded. Lane 4 * r + m has channels 2 * r and the next, of
// rows 2 * m, 2 * m + 8, 2 * m + 1 and 2 * m + 9. A state's blocks lie row by row.
using KeptBlock = Tile::Piece[32];

// A warp's 16 rows, of which the first `key_blocks` blocks exist.
template <class Element, int kCount>
DEVICE void keep_state(char* kept, int window, const float (&state)[kCount], int first_row,
                       int value_dim, int key_blocks) {
  struct alignas(8) Half {
    uint32_t upper, lower;
  };
  const uint32_t lane = ptx::opaque(lane_index());
  const int64_t first = (int64_t{window} * (value_dim / 16) + first_row / 16) * key_blocks;
  Half* const own =
      ptx::in_global_memory(reinterpret_cast<Half*>(kept)) + 64 * first + lane % 4 * 8 + lane / 4;
#pragma unroll
  for (int block = 0; block < kCount / 8; ++block) {
    if (block / 2 * 2 >= key_blocks) break;
    Fragment rounded;
    pack_fragment<Element>(rounded, state, block);
    own[64 * block] = {rounded[kTopLeft], rounded[kBottomLeft]};
    own[64 * block + 32] = {rounded[kTopRight], rounded[kBottomRight]};
  }
}

// Inside a sequence G is in multiples of the scale, so that dO joins it with no rounding. `place`
// is where a step with tokens takes it from or leaves it.
template <int kCount>
DEVICE void change_unit(float (&grad_state)[kCount], StatePlace place, float scale) {
  if (place.kind != StatePlace::kInitial && place.kind != StatePlace::kFinal) return;
  const float factor = place.kind == StatePlace::kFinal ? scale : ptx::reciprocal(scale);
  for (float& x : grad_state) x *= factor;
}

// Each half of the grid takes one scan.
template <int kMostKeyDim, class Traits>
DEVICE void fix_up_scans(const FixUp<typename Traits::Args>& both) {
  const int half = ptx::block_count() / 2, second = ptx::block_index() >= half;
  fix_up_slices<kMostKeyDim, Traits>(both.args, both.plan, both.args.fix_up_crews,
                                     ptx::block_index() - second * half, second * both.apart);
}

}  // namespace delta::backward
