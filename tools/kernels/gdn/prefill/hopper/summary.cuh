// M and N of a middle segment, in one pass from its last chunk to its first.
//
// With M and N those of the chunks that follow, and w = beta c_last / c, a chunk is put in front by
//
//   (5)  Y   = M^T K^T diag(w) T
//   (6)  N^T = N^T + Y V
//   (7)  M^T = c_last * M^T - Y diag(c) K
//
// N only gathers: it is never scaled, rounded or multiplied. Each warpgroup keeps 64 rows of both
// transposes in accumulators. That leaves its products 44 registers, so they go in small steps.
//
// With similar keys the terms of (5) nearly cancel, and what rounding leaves of them lies across
// the keys, where no later token corrects it. That counts in the chunk that opens a job, before M
// has removed what the keys share. There M^T K^T is exact, and stays so: it is scaled by w's powers
// of two alone. The Gram warps see to it that the rest of w can be applied after T.
#pragma once

#include "gdn/prefill/hopper/accumulators.cuh"
#include "gdn/prefill/hopper/shared.cuh"

namespace gdn {

template <class Config>
struct Summary {
  using Element = typename Config::Element;
  // Y is of the order of beta times a key's entries, which is near the bottom of fp16's range. So
  // there the accumulators hold a multiple.
  static constexpr float kUnit = Config::kRescaleKeys ? 256.0f : 1.0f;

  SharedStorage& shared;
  const Problem& problem;
  int first_row;

  // x = M^T K^T, and meanwhile the decay of (7).
  DEVICE void read_keys(float (&x)[32], StateRows& m, uint32_t n, float decay) const {
    constexpr int kInFlight = 2;
    Fragment blocks[kInFlight];
#pragma unroll
    for (int step = 0; step < 8; ++step) {
      Fragment& block = blocks[step % kInFlight];
      if (step >= kInFlight) {
        ptx::wgmma_wait<kInFlight - 1>();
        ptx::pin(block);
      }
      pack_fragment<Element>(block, m, step);
      ptx::pin(block);
      hopper::start_abt_step<Element>(x, block, shared.k(n), step);
    }
    decay_half(m, 0, decay);
  }

  // Finishes one half of Y's columns, and starts (6) and (7) for them.
  DEVICE void write(StateRows& m, StateRows& sum, float (&y)[16], uint32_t n, int half,
                    bool opens) const {
    const Gates& gates = shared.gates(n);
    ColumnVector::Fragment key_read[2], rests[2];
    fetch(key_read, gates.key_read, 2 * half);
    hopper::finish(y);
    if (opens) {
      fetch(rests, gates.query_read, 2 * half);
      scale_columns(y, rests);
    }
    Fragment plain[2], decayed[2];
    pack<Element>(plain, y);
    scale_columns(y, key_read);
    pack<Element>(decayed, y);
    hopper::start_ab<Element>(m, decayed, shared.k(n), 2 * half);
    hopper::start_ab<Element>(sum, plain, shared.stage(n).v, 2 * half);
  }

  // Returns what the next chunk needs to start.
  DEVICE Gates::Step step(StateRows& m, StateRows& sum, uint32_t n, float decay, bool opens) const {
    const Gates& gates = shared.gates(n);
    shared.gram_ready.wait(n);

    // (5)
    float x[32] = {};
    read_keys(x, m, n, decay);
    shared.queries_used.arrive_warp(n);
    shared.inverse_ready.wait(n);
    shared.values_loaded.wait(n);
    Factors key_write;
    hopper::finish(x);
    fetch(key_write, gates.key_write);
    scale_columns(x, key_write);
    Fragment written[4];
    pack<Element>(written, x);

    float early[16] = {}, late[16] = {};
    hopper::start_ab_lower<Element>(early, written, shared.stage(n).t(), 0);
    decay_half(m, 1, decay);
    write(m, sum, early, n, 0, opens);
    hopper::start_ab_lower<Element>(late, written, shared.stage(n).t(), 1);
    write(m, sum, late, n, 1, opens);

    const Gates::Step next = shared.await_step(n + 1);
    hopper::finish(m);
    ptx::pin(sum);
    shared.consumed.arrive_warp(n);
    return next;
  }

  // One part of a job, from chunk n on. Returns its last chunk. In a hand-over, M^T takes the
  // state's way and N waits in its own place.
  DEVICE uint32_t run(uint32_t n) const {
    const LaunchPlan& plan = problem.plan;
    ptx::grow_registers<kSummaryRegisters>();
    StateRows m, sum = {};
    const Chunk& first = shared.chunk(n);
    bool opens = ptx::ballot(first.source.kind == StatePlace::kIdentity);
    if (!opens) {
      await_hand_over(plan, first.source, first_row);
      move_stored<false>(m, stored_state(plan, first.source.index)[first_row / 16]);
      move_transposed<false>(sum, stored_state(plan, first.cut_state), first_row, kUnit);
    } else {
      set_diagonal(m, kUnit, first_row);
    }
    for (Gates::Step next = shared.await_step(n);; ++n, opens = false) {
      next = step(m, sum, n, next.decay, opens);
      if (!next.continues) break;
    }
    const int cut_state = shared.chunk(n).cut_state;
    const StatePlace sink = shared.chunk(n).sinks[0];
    move_transposed<true>(sum, stored_state(plan, cut_state), first_row, kUnit);
    if (sink.kind == StatePlace::kHandOver) {
      move_stored<true>(m, stored_state(plan, sink.index)[first_row / 16]);
      announce_hand_over(plan, sink, first_row);
    } else {
      stored_transition(plan, cut_state).store(m, first_row, kUnit);
    }
    ptx::shrink_registers<kStateRegisters>();
    return n;
  }
};

}  // namespace gdn
