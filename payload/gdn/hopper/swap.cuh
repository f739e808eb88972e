// Generated from tools/kernels/gdn/hopper/swap.cuh. Do not edit.
// Between two jobs, a slot of the rings carries states instead of a chunk. TMA brings the next
// job's state in ahead of time, the state warps swap it for their own, and TMA takes that one out
// while they go on. Moving both with their own loads and stores takes them over two chunks' time.
#pragma once

#include "gdn/hopper/shared.cuh"
#include "gdn/hopper/states.cuh"

namespace gdn {

// A state warpgroup's 64 rows take two pairs of tiles, with 32 columns in a tile.
DEVICE Tile* state_tiles(SharedStorage& shared, uint32_t n, int group, int pair) {
  Stage& stage = shared.stage(n);
  return group == 0 ? (pair == 0 ? shared.k(n) : stage.q) : (pair == 0 ? stage.v : stage.squares);
}

// Where a pair lies in a map of encode_states.
DEVICE ptx::Coordinates state_coordinates(int slot, int head, int half, int pair) {
  return {128 * pair, 0, 0, 16 * head + 8 * half, slot};
}

DEVICE void swap_rows(StateRows& state, SharedStorage& shared, uint32_t n, int group, int warp) {
  const bool incoming = shared.chunk(n).source.kind != StatePlace::kRegisters;
  const bool outgoing = shared.chunk(n).sinks[0].kind != StatePlace::kRegisters;
  const uint32_t lane = ptx::opaque(lane_index()), row = lane / 4 % 4 * 2 + lane / 16;
  const uint32_t first = (16 * warp + row) * 128 + (lane % 4 * 8 ^ row * 16);
  char* const pairs[] = {reinterpret_cast<char*>(state_tiles(shared, n, group, 0)),
                         reinterpret_cast<char*>(state_tiles(shared, n, group, 1))};
  auto place = [&](int p) -> ptx::Float2& {
    const uint32_t fixed = p / 8 % 2 * sizeof(Tile) + p % 2 * 8 * 128;
    return *reinterpret_cast<ptx::Float2*>(pairs[p / 16] + (first ^ p / 2 % 4 * 32) + fixed);
  };
  ptx::Float2 loaded[kHeadDim / 4] = {};
  if (incoming) {
#pragma unroll
    for (int p = 0; p < kHeadDim / 4; ++p) loaded[p] = place(p);
  }
  if (outgoing) {
#pragma unroll
    for (int p = 0; p < kHeadDim / 4; ++p) place(p) = {state[2 * p], state[2 * p + 1]};
  }
#pragma unroll
  for (int p = 0; p < kHeadDim / 4; ++p) {
    state[2 * p] = ptx::fresh_copy(loaded[p].x);
    state[2 * p + 1] = ptx::fresh_copy(loaded[p].y);
  }
}

}  // namespace gdn
