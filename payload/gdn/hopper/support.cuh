// Generated from tools/kernels/gdn/hopper/support.cuh. Do not edit.
// The single-warp roles: the planner, the loader and the inverters.
#pragma once

#include "gdn/hopper/shared.cuh"
#include "gdn/inverse.cuh"
#include "gdn/state_io.cuh"

namespace gdn {

DEVICE void run_planner(Shared& shared, const Problem& problem) {
  const Args& args = problem.args;
  uint32_t n = 0;
  // Each half of the warp has a chunk of its own, and its first lane announces it.
  auto announce = [&](Ring<kPlanDepth>& ring, int count) {
    ptx::sync_warp();
    if (lane_index() % 16 == 0 && half_warp() < count) ptx::arrive(ring[n + half_warp()]);
  };
  auto publish = [&](const Chunk& chunk, int count) {
    if (n + count > kPlanDepth) shared.retired.wait(n + count - 1 - kPlanDepth);
    if (lane_index() % 16 == 0 && half_warp() < count) shared.chunk(n + half_warp()) = chunk;
    announce(shared.planned, count);
  };

  const Shares<Args> shares{args, problem.plan, shared.sequences};
  const int end_token = shares.for_each_part([&](const Sequence& sequence, const JobPart& part) {
    const ChunkPlanner<Args> planner{args, problem.plan, sequence, part};
    planner.for_each_two([&](const Chunk& chunk, int count, int tokens_left) {
      publish(chunk, count);
      const RawGates raw = load_gates(args, problem.plan, chunk, tokens_left);
      Gates* gates = half_warp() < count ? &shared.gates(n + half_warp()) : nullptr;
      compute_gates(gates, args, problem.plan, chunk, raw);
      announce(shared.gates_ready, count);
      n += count;
    });
  });
  if (lane_index() == 0) {
    shared.first_token = shares.scan().end;
    shared.end_token = end_token;
  }
  // Two ends, for the roles that take every second chunk.
  static_assert(kInverseWarps == 2);
  publish(Chunk{Pass::kEnd}, 2);
  if (lane_index() == 0) shared.gates(n).step.continues = false;
  announce(shared.gates_ready, 2);
}

// One thread starts every copy.
struct Loader {
  Shared& shared;
  const Parameters& parameters;

  DEVICE static ptx::Coordinates tile_of(const Chunk& chunk, int head, int half) {
    return {64 * half, kRaggedWindow - chunk.length, head, chunk.token + chunk.length,
            kRaggedWindow};
  }

  DEVICE static void load(Tile* tiles, int count, const TensorMap& map, ptx::Coordinates at,
                          ptx::Barrier& loaded) {
    ptx::arrive_expecting(loaded, count * sizeof(Tile));
    if (count > 0) ptx::tma_load(&tiles[0], map, at, loaded);
    if (count > 1) ptx::tma_load(&tiles[1], map, {64, at.y, at.z, at.w, at.u}, loaded);
  }

  DEVICE const Args& args() const { return parameters.problem.args; }
  DEVICE int value_halves() const { return args().split_values ? 1 : 2; }

  DEVICE bool exists(uint32_t n) const {
    shared.planned.wait(n);
    return shared.chunk(n).pass != Pass::kEnd;
  }

  DEVICE void load_keys(uint32_t n) const {
    const Chunk& chunk = shared.chunk(n);
    load(shared.k(n), 2, parameters.k, tile_of(chunk, chunk.k_head, 0), shared.keys_loaded[n]);
  }

  DEVICE void load_queries(uint32_t n) const {
    const Chunk& chunk = shared.chunk(n);
    load(shared.stage(n).q, chunk.pass == Pass::kOutputs ? 2 : 0, parameters.q,
         tile_of(chunk, chunk.q_head, 0), shared.queries_loaded[n]);
  }

  DEVICE void load_values(uint32_t n) const {
    const Chunk& chunk = shared.chunk(n);
    ptx::Coordinates at = tile_of(chunk, chunk.v_head, value_half(args()));
    if (chunk.pass == Pass::kTransition) at.y = kRaggedWindow;  // outside the window: V = 0
    ptx::tma_wait_stores();
    load(shared.stage(n).v, value_halves(), parameters.v, at, shared.values_loaded[n]);
  }

  DEVICE void store_outputs(uint32_t n) const {
    const Chunk& chunk = shared.chunk(n);
    if (chunk.pass != Pass::kOutputs) return;
    const Tile(&tiles)[2] = shared.stage(n).v;
    ptx::fence_async_proxy();  // here, past the barrier, it does not hold up the recurrence
    ptx::tma_store(&tiles[0], parameters.output, tile_of(chunk, chunk.head, value_half(args())));
    if (value_halves() > 1) {
      ptx::tma_store(&tiles[1], parameters.output, tile_of(chunk, chunk.head, 1));
    }
    ptx::tma_commit_stores();
  }

  // Round n refills what chunk n - kStages frees.
  DEVICE void run() const {
    static_assert(kKeyStages == kStages + 1);
    ptx::prefetch_map(parameters.q);
    ptx::prefetch_map(parameters.k);
    ptx::prefetch_map(parameters.v);
    ptx::prefetch_map(parameters.output);
    if (!exists(0)) return;
    load_keys(0);
    uint32_t end = 1;  // of the chunks known so far
#pragma unroll 1
    for (uint32_t n = 0; n < end + kStages; ++n) {
      const bool refill = n >= kStages;
      if (refill) shared.queries_used.wait(n - kStages);
      if (n < end) load_queries(n);
      if (refill) {
        shared.consumed.wait(n - kStages);
        store_outputs(n - kStages);
      }
      // The state warps may still be reading the newest consumed chunk's sinks.
      if (n > kStages) ptx::arrive(shared.retired[n - kStages - 1]);
      if (n >= end) continue;
      if (exists(n + 1)) load_keys(end++);
      load_values(n);
      // A round behind: any earlier, and batches of one-token sequences run slower.
      if (n > 1) prefetch_state(args(), parameters.problem.plan, shared.chunk(n - 1));
    }
    ptx::tma_wait_stores();
  }
};

// The inverters take chunks in turn.
template <class Config>
DEVICE void run_inverter(Shared& shared, uint32_t first) {
  for (uint32_t n = first; shared.await(n) != Pass::kEnd; n += kInverseWarps) {
    shared.gram_ready.wait(n);
    invert_in_place<typename Config::Element>(shared.stage(n).t);
    ptx::fence_async_proxy();  // for P too
    shared.inverse_ready.arrive_warp(n);
  }
}

}  // namespace gdn
