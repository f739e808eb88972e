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
  int group;  // 0 or 1
  int warp;   // of the group

  // The ballot lets it stay in a uniform register.
  template <class Config>
  DEVICE int own_rows(uint32_t n) const {
    const int half = own_half<Config>(parameters.problem.args, shared.chunk(n));
    return 64 * (group + (Config::kDirect ? half : ptx::ballot(half) != 0)) + 16 * warp;
  }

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
    const bool kept = Traits::kWindows && parameters.problem.gates.mode == kLinearGate;
    return shared.gates(n).erases && !goes_back<Traits>(pass) && !kept;
  }

  // From slot n on. Returns true at the meeting of the rounds, and false at the end.
  DEVICE bool run(uint32_t n) const {
    const Problem& problem = parameters.problem;
    StateRows s = {};
    for (;; ++n) {
      const Pass pass = shared.await<Config>(n);
      if (pass == Pass::kEnd) return false;
      if (pass == Pass::kSwap) {
        if (ptx::ballot(shared.chunk(n).meets)) return true;
        shared.await_swap(n);
        swap_rows(s, shared, n, group, warp);
        shared.release_swap(n);
        continue;
      }
      const int first_row = own_rows<Config>(n);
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
