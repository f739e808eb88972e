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
  auto publish = [&](const Chunk& chunk) {
    if (n >= kPlanDepth) shared.retired.wait(n - kPlanDepth);
    if (lane_index() == 0) shared.chunk(n) = chunk;
    shared.planned.arrive_warp(n);
  };
  const Shares<Args> shares{args, problem.plan, shared.sequences};
  const int end_token = shares.for_each_part([&](const Sequence& sequence, const JobPart& part) {
    const ChunkPlanner<Args> planner{args, problem.plan, sequence, part};
    planner.for_each_chunk([&](const Chunk& chunk, int tokens_left) {
      const RawGates raw = load_gates(args, problem.plan, chunk, tokens_left);
      publish(chunk);
      compute_gates(shared.gates(n), args, problem.plan, chunk, raw);
      shared.gates_ready.arrive_warp(n++);
    });
  });
  if (lane_index() == 0) {
    shared.first_token = shares.scan().end;
    shared.end_token = end_token;
  }
  // Each inverter sees only every other chunk.
#pragma unroll 1
  for (uint32_t i = 0; i < kInverseWarps; ++i) {
    publish(Chunk{Pass::kEnd});
    if (lane_index() == 0) shared.gates(n).step.continues = false;
    shared.gates_ready.arrive_warp(n++);
  }
}

// One thread starts every copy.
struct Loader {
  Shared& shared;
  const Parameters& parameters;

  DEVICE static ptx::Coordinates tile_of(const Chunk& chunk, int head, int half) {
    return {64 * half, kRaggedWindow - chunk.length, head, chunk.token + chunk.length, kRaggedWindow};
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
    load(shared.stage(n).v, value_halves(), parameters.v, at, shared.gram_ready[n]);
  }

  DEVICE void store_outputs(uint32_t n) const {
    const Chunk& chunk = shared.chunk(n);
    if (chunk.pass != Pass::kOutputs) return;
    const Tile(&tiles)[2] = shared.stage(n).v;
    ptx::fence_async_proxy();  // here, past the barrier, it does not hold up the recurrence
    ptx::tma_store(&tiles[0], parameters.output, tile_of(chunk, chunk.head, value_half(args())));
    if (value_halves() > 1) ptx::tma_store(&tiles[1], parameters.output, tile_of(chunk, chunk.head, 1));
    ptx::tma_commit_stores();
  }

  // A single event, chunk n - kStages being consumed, frees everything that round n fills.
  DEVICE void run() const {
    static_assert(kKeyStages == kStages + 1);
    ptx::prefetch_map(parameters.q);
    ptx::prefetch_map(parameters.k);
    ptx::prefetch_map(parameters.v);
    ptx::prefetch_map(parameters.output);
    if (!exists(0)) return;
    load_keys(0);
    uint32_t chunks = 1;  // known so far
#pragma unroll 1
    for (uint32_t n = 0; n < chunks + kStages; ++n) {
      if (n >= kStages) shared.consumed.wait(n - kStages);
      if (n < chunks) load_queries(n);
      if (n >= kStages) store_outputs(n - kStages);
      // The state warps may still be reading the newest consumed chunk's sinks.
      if (n > kStages) ptx::arrive(shared.retired[n - kStages - 1]);
      if (n >= chunks) continue;
      if (exists(n + 1)) load_keys(chunks++);
      load_values(n);
      prefetch_state(args(), parameters.problem.plan, shared.chunk(n));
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
