// Generated from tools/kernels/gdn/hopper/loader.cuh. Do not edit.
// The loader: one thread that starts every copy.
#pragma once

#include "common/ragged.cuh"
#include "gdn/hopper/swap.cuh"

namespace gdn {

template <class Config>
struct Loader {
  SharedStorage& shared;
  const Parameters& parameters;
  bool split;
  int own_half;  // of V

  // Up to two tiles that lie side by side.
  struct Copy {
    Tile* tiles;
    int count;
    const TensorMap* map;
    ptx::Coordinates at;

    DEVICE ptx::Coordinates second() const { return {at.x + 64, at.y, at.z, at.w, at.u}; }

    DEVICE void start(ptx::Barrier& loaded) const {
      if (count > 0) ptx::tma_load(&tiles[0], *map, at, loaded);
      if (count > 1) ptx::tma_load(&tiles[1], *map, second(), loaded);
    }

    DEVICE void load(ptx::Barrier& loaded) const {
      ptx::arrive_expecting(loaded, count * sizeof(Tile));
      start(loaded);
    }

    DEVICE void store() const {
      if (count > 0) ptx::tma_store(&tiles[0], *map, at);
      if (count > 1) ptx::tma_store(&tiles[1], *map, second());
    }
  };

  DEVICE static bool is_swap(Pass pass) { return known<Config>(pass) == Pass::kSwap; }

  DEVICE const Args& args() const { return parameters.problem.args; }
  DEVICE int value_halves() const { return split ? 1 : 2; }

  DEVICE static ptx::Coordinates tile_of(const Chunk& chunk, int head, int half) {
    return ragged_tile(chunk.token, chunk.length, head, 64 * half);
  }

  DEVICE Copy state_copy(uint32_t n, bool outgoing, int group, int pair) const {
    const Chunk& swap = shared.chunk(n);
    const StatePlace place = outgoing ? swap.sinks[0] : swap.source;
    const int head = outgoing ? swap.sink_head : swap.head;
    return {state_tiles(shared, n, group, pair),
            place.kind != StatePlace::kRegisters && group < value_halves() ? 2 : 0,
            outgoing ? &parameters.final_states : &parameters.initial_states,
            state_coordinates(place.index, head, group + own_half, pair)};
  }

  DEVICE bool exists(uint32_t n) const {
    shared.planned.wait(n);
    return shared.chunk(n).pass != Pass::kEnd;
  }

  DEVICE void load_keys(uint32_t n) const {
    const Chunk& chunk = shared.chunk(n);
    const Copy keys{shared.k(n), 2, &parameters.k, tile_of(chunk, chunk.k_head, 0)};
    if (is_swap(chunk.pass)) state_copy(n, false, 0, 0).load(shared.keys_loaded[n]);
    else keys.load(shared.keys_loaded[n]);
  }

  DEVICE void load_queries(uint32_t n) const {
    const Chunk& chunk = shared.chunk(n);
    const bool wanted = Config::kQueries && takes_steps<Config>(known<Config>(chunk.pass));
    const Copy queries{shared.stage(n).q, wanted ? 2 : 0, &parameters.q,
                       tile_of(chunk, chunk.q_head, 0)};
    if (is_swap(chunk.pass)) state_copy(n, false, 0, 1).load(shared.queries_loaded[n]);
    else queries.load(shared.queries_loaded[n]);
  }

  DEVICE void load_values(uint32_t n) const {
    const Chunk& chunk = shared.chunk(n);
    // Blocks that share a summary divide the columns of M and N, so each needs all of V.
    const bool whole = known<Config>(chunk.pass) == Pass::kSummary;
    Copy values{shared.stage(n).v, whole ? 2 : value_halves(), &parameters.v,
                tile_of(chunk, chunk.v_head, whole ? 0 : own_half)};
    // M is the state that zeros leave, and they lie past the window's end.
    if (Config::Traits::kReverse && chunk.pass == Pass::kTransition) values.at.y = kRaggedWindow;
    const bool swap = is_swap(chunk.pass);
    ptx::tma_wait_stores();
    if (!swap) return values.load(shared.values_loaded[n]);
    const Copy first = state_copy(n, false, 1, 0);
    ptx::arrive_expecting(shared.values_loaded[n], 2 * first.count * sizeof(Tile));
    first.start(shared.values_loaded[n]);
    state_copy(n, false, 1, 1).start(shared.values_loaded[n]);
  }

  DEVICE void store_outputs(uint32_t n) const {
    const Chunk& chunk = shared.chunk(n);
    const Copy outputs{shared.stage(n).v, value_halves(), &parameters.output,
                       tile_of(chunk, chunk.head, own_half)};
    ptx::fence_async_proxy();  // here, past the barrier, it does not hold up the recurrence
    outputs.store();
    ptx::tma_commit_stores();
  }

  // Returns when the tiles of Q, T and P, which are needed first, are free again.
  DEVICE void store_state(uint32_t n) const {
    ptx::fence_async_proxy();
#pragma unroll 1
    for (int part = 0; part < 4; ++part) {
      state_copy(n, true, part % 2, part < 2).store();
      if (part % 2) ptx::tma_commit_stores();
    }
    ptx::tma_wait_stores<1>();
  }

  // While the fix-up has the tiles.
  DEVICE void prefetch_first() const {
    if (!exists(0)) return;
    const Chunk& chunk = shared.chunk(0);
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      ptx::prefetch_tile(parameters.k, tile_of(chunk, chunk.k_head, half));
      if (Config::kQueries) ptx::prefetch_tile(parameters.q, tile_of(chunk, chunk.q_head, half));
    }
  }

  // Round n refills what slot n - kStages frees.
  DEVICE void run() const {
    static_assert(kKeyStages == kStages + 1);
    if (!exists(0)) return;
    load_keys(0);
    uint32_t end = 1;  // of the slots known so far
#pragma unroll 1
    for (uint32_t n = 0; n < end + kStages; ++n) {
      const uint32_t old = n - kStages;
      const Pass freed = n >= kStages ? shared.chunk(old).pass : Pass::kEnd;
      if (freed != Pass::kEnd) shared.queries_used.wait(old);
      if (is_swap(freed)) store_state(old);
      if (n < end) load_queries(n);
      if (freed != Pass::kEnd) shared.consumed.wait(old);
      if (freed == Pass::kOutputs) store_outputs(old);
      else if (Config::Traits::kReverse) ptx::fence_async_proxy();  // The steps wrote them anyway.
      if (is_swap(freed)) ptx::tma_wait_stores();
      // The state warps may still be reading the newest consumed chunk's sinks.
      if (n > kStages) ptx::arrive(shared.retired[old - 1]);
      if (n >= end) continue;
      if (exists(n + 1)) load_keys(end++);
      load_values(n);
      // A round behind: any earlier, and batches of one-token sequences run slower.
      if (!Config::kDirect && n > 1) prefetch_state(args(), shared.chunk(n - 1), split, own_half);
    }
    ptx::tma_wait_stores();
  }
};

}  // namespace gdn
