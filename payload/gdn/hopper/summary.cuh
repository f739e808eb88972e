// Generated from tools/kernels/gdn/hopper/summary.cuh. Do not edit.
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
// of two alone. The Gram warps see to it that the rest of w can be applied after T. In later
// chunks M^T K^T is small beside M's diagonal, so what rounding drops from that is put back.
#pragma once

#include "gdn/hopper/accumulators.cuh"
#include "gdn/hopper/shared.cuh"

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

  // What rounding drops from the diagonal, in this lane's two rows.
  DEVICE ptx::Float2 dropped_from_diagonal(const StateRows& m) const {
    float upper = 0.0f, lower = 0.0f;
#pragma unroll
    for (uint32_t block = 0; block < kHeadDim / 16; ++block) {
      const float own[] = {diagonal_entry(m + 8 * block), diagonal_entry(m + 8 * block + 6)};
      const bool is_own = ptx::opaque(first_row) / 16 == block;
      upper = is_own ? own[0] : upper;
      lower = is_own ? own[1] : lower;
    }
    upper = from_diagonal(upper);
    lower = from_diagonal(lower);
    const ptx::Float2 kept = ptx::unpack<Element>(ptx::pack<Element>(upper, lower));
    return {upper - kept.x, lower - kept.y};
  }

  // Waits for x, puts that back into it, and rounds x diag(w).
  DEVICE void weigh(Fragment (&weighted)[4], float (&x)[32], ptx::Float2 dropped,
                    uint32_t n) const {
    const uint32_t row = ptx::opaque(first_row);
    const Tile& tile = ptx::shared_element(shared.k(n), row / 64);
    Fragment keys[4];
    for (int i = 0; i < 4; ++i) load_fragment<true>(keys[i], tile, i, row / 16 % 4);
    hopper::finish(x);
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      const ColumnVector::Fragment factors = shared.gates(n).key_write.of_block(column);
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        const float own = quarter % 2 ? dropped.y : dropped.x, *two = x + 8 * column + 2 * quarter;
        ptx::Float2 key = ptx::unpack<Element>(keys[column][quarter]);
        // Its neighbour's bits are too small to count in a correction.
        if constexpr (!Config::kRescaleKeys) key.y = ptx::from_bits(keys[column][quarter]);
        const ptx::Float2 w = factors.of_quarter(quarter);
        weighted[column][quarter] =
            ptx::pack<Element>((two[0] + own * key.x) * w.x, (two[1] + own * key.y) * w.y);
      }
    }
    hopper::pin(weighted);
  }

  // Starts x = M^T K^T.
  DEVICE void read_keys(float (&x)[32], const StateRows& m, uint32_t n) const {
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
    shared.gram_ready.wait(n);

    // (5)
    float x[32] = {};
    read_keys(x, m, n);
    const ptx::Float2 dropped = dropped_from_diagonal(m);
    decay_half(m, 0, decay);
    shared.queries_used.arrive_warp(n);
    shared.inverse_ready.wait(n);
    shared.values_loaded.wait(n);
    Fragment written[4];
    weigh(written, x, dropped, n);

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
    if constexpr (Config::Traits::kFollows) ptx::wait_previous_kernel();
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
