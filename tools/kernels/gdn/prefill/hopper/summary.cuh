// M and N of a middle segment, in one pass of the state warpgroups from its last chunk to its first.
//
// With M and N those of the chunks that follow, and w = beta c_last / c, a chunk is put in front by
//
//   (5)  Y   = M^T K^T diag(w) T
//   (6)  N^T = N^T + Y V
//   (7)  M^T = c_last * M^T - Y diag(c) K
//
// N only gathers: it is never scaled, rounded or multiplied. Each warpgroup keeps 64 rows of both
// transposes in accumulators. That leaves its products 44 registers, so they go in small steps.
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

  // (6) and (7) for one half of the chunk's tokens.
  struct Half {
    Fragment plain[2], decayed[2];

    DEVICE void round(float (&y)[16], const ColumnVector::Fragment (&key_read)[2],
                      const ColumnVector::Fragment (&rests)[2]) {
#pragma unroll
      for (int pair = 0; pair < 8; ++pair) {
        const ptx::Float2 c = key_read[pair / 4].of_quarter(pair % 4);
        const ptx::Float2 m = rests[pair / 4].of_quarter(pair % 4);
        plain[pair / 4][pair % 4] = ptx::pack<Element>(m.x * y[2 * pair], m.y * y[2 * pair + 1]);
        decayed[pair / 4][pair % 4] = ptx::pack<Element>(c.x * y[2 * pair], c.y * y[2 * pair + 1]);
      }
      hopper::pin(plain);
      hopper::pin(decayed);
    }

    DEVICE void start(StateRows& m, StateRows& sum, SharedStorage& shared, uint32_t n,
                      int half) const {
      hopper::start_ab<Element>(m, decayed, shared.k(n), 2 * half);
      hopper::start_ab<Element>(sum, plain, shared.stage(n).v, 2 * half);
    }
  };

  // Returns what the next chunk needs to start.
  DEVICE Gates::Step step(StateRows& m, StateRows& sum, uint32_t n, float decay) const {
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
    ColumnVector::Fragment key_read[2], rests[2];
    hopper::start_ab_lower<Element>(early, written, shared.stage(n).t(), 0);
    fetch(key_read, gates.key_read, 0);
    fetch(rests, gates.query_read, 0);
    decay_half(m, 1, decay);
    hopper::finish(early);

    Half first, second;
    first.round(early, key_read, rests);
    first.start(m, sum, shared, n, 0);
    hopper::start_ab_lower<Element>(late, written, shared.stage(n).t(), 1);
    fetch(key_read, gates.key_read, 2);
    fetch(rests, gates.query_read, 2);
    hopper::finish(late);
    second.round(late, key_read, rests);
    second.start(m, sum, shared, n, 1);

    const Gates::Step next = shared.await_step(n + 1);
    hopper::finish(m);
    ptx::pin(sum);
    shared.consumed.arrive_warp(n);
    return next;
  }

  // The workspace holds M and N themselves, so the accumulators' rows are its columns.
  template <bool kStore>
  DEVICE void move_transposed(StateRows& rows, int index) const {
    const uint32_t lane = ptx::opaque(lane_index());
    float* first = ptx::in_global_memory(problem.plan.states) + int64_t{index} * kWorkspaceElements +
                   (lane % 4 * 2 * kWorkspaceRow + first_row + lane / 4);
#pragma unroll
    for (int i = 0; i < kHeadDim / 2; ++i) {
      float& stored = first[(i / 4 * 8 + i % 2) * kWorkspaceRow + i / 2 % 2 * 8];
      if constexpr (kStore) stored = rows[i] * (1 / kUnit);
      else rows[i] = stored * kUnit;
    }
  }

  template <bool kStore>
  DEVICE void move_both(StateRows& m, StateRows& sum, const Chunk& chunk) const {
    const LaunchPlan& plan = problem.plan;
    move_transposed<kStore>(sum, chunk.cut_state);
    move_transposed<kStore>(m, chunk.cut_state + plan.first_transition - plan.first_cut_state);
  }

  // One part of a job, from chunk n on. Returns its last chunk.
  DEVICE uint32_t run(uint32_t n) const {
    ptx::grow_registers<kSummaryRegisters>();
    StateRows m, sum = {};
    if (const Chunk& first = shared.chunk(n); first.source.kind == StatePlace::kHandOver) {
      await_hand_over(problem.plan, first.source, first_row);
      move_both<false>(m, sum, first);
    } else {
      set_diagonal(m, kUnit, first_row);
    }
    for (Gates::Step next = shared.await_step(n);; ++n) {
      next = step(m, sum, n, next.decay);
      if (!next.continues) break;
    }
    const Chunk& last = shared.chunk(n);
    move_both<true>(m, sum, last);
    announce_hand_over(problem.plan, last.sinks[0], first_row);
    ptx::shrink_registers<kStateRegisters>();
    return n;
  }
};

}  // namespace gdn
