// Generated from tools/kernels/gdn/hopper/state_loop.cuh. Do not edit.
// The state warps' way through their jobs: where each state comes from, and where it goes.
#pragma once

#include "gdn/hopper/accumulators.cuh"
#include "gdn/hopper/summary.cuh"
#include "gdn/hopper/swap.cuh"

namespace gdn {

// A scan's steps derive from this. Their run(state, n) goes from chunk n on until a state must be
// stored, loaded or erased, and returns the last chunk.
struct StateWarp {
  SharedStorage& shared;
  const Parameters& parameters;
  int group;      // 0 or 1
  int warp;       // of the group
  int first_row;  // of the state

  // step(n, its decay) returns what the next chunk needs to start.
  template <class Step>
  DEVICE uint32_t each_chunk(uint32_t n, Step step) const {
    for (Gates::Step next = shared.gates(n).step;; ++n) {
      next = step(n, next.decay);
      if (!next.continues) return n;
    }
  }
};

template <class Config, template <class> class Steps>
struct StateLoop : StateWarp {
  using Traits = typename Config::Traits;

  // Multiplying by zero would not erase a state whose products overflow. But the derivative by a
  // linear gate of zero depends on the state before it.
  DEVICE bool erases(uint32_t n, Pass pass) const {
    const bool kept = Traits::kWindowChunks > 0 && parameters.problem.gates.mode == kLinearGate;
    return shared.gates(n).erases && !goes_back<Traits>(pass) && !kept;
  }

  DEVICE void run() const {
    const Problem& problem = parameters.problem;
    StateRows s = {};
    for (uint32_t n = 0;; ++n) {
      const Pass pass = shared.await<Config>(n);
      if (pass == Pass::kEnd) return;
      if (pass == Pass::kSwap) {
        shared.inverse_ready.wait(n);
        shared.values_loaded.wait(n);
        swap_rows(s, shared, n, group, warp);
        shared.queries_used.arrive_warp(n);
        shared.consumed.arrive_warp(n);
        continue;
      }
      if constexpr (Traits::kJointSummary) {
        if (pass == Pass::kSummary) {
          n = Summary<Config>{shared, problem, first_row}.run(n);
          for (float& entry : s) entry = 0.0f;  // So that it takes no registers meanwhile.
          continue;
        }
      }
      if (const Chunk& first = shared.chunk(n); first.source.kind != StatePlace::kRegisters) {
        StateRows loaded;
        load_state<Config>(loaded, problem, first.source, first.head, first_row);
        // Or the state lives where it was loaded, and moves to and from the accumulators each step.
#pragma unroll
        for (int i = 0; i < kHeadDim / 2; ++i) s[i] = ptx::fresh_copy(loaded[i]);
      }
      shared.gates_ready.wait(n);
      if (erases(n, pass)) set_diagonal(s, 0.0f, first_row);

      n = Steps<Config>{*this}.run(s, n);

      const Chunk& last = shared.chunk(n);
#pragma unroll 1
      for (const StatePlace& sink : last.sinks) {
        if (sink.kind == StatePlace::kRegisters) continue;
        store_state<Config>(s, problem, sink, last.head, first_row);
      }
    }
  }
};

}  // namespace gdn
