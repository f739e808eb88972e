// The state warpgroups. Each keeps 64 rows of the [V, K] state in accumulators and, for each chunk:
//
//   (1)  R = V^T - S K^T diag(c)
//   (2)  U = R T^T
//   (3)  O = scale * S Q^T diag(c) + U P^T
//   (4)  S = c_last * S + U diag(beta c_last / c) K
//
// Everything is transposed, with tokens as columns, so that each result is the next product's
// left operand and never leaves the registers.
#pragma once

#include "gdn/prefill/hopper/accumulators.cuh"
#include "gdn/prefill/hopper/summary.cuh"
#include "gdn/prefill/hopper/swap.cuh"

namespace gdn {

template <class Config>
struct Recurrence {
  using Element = typename Config::Element;

  SharedStorage& shared;
  const Problem& problem;
  int group;  // 0 or 1
  int warp;   // of the group

  DEVICE static void subtract_from_values(Fragment (&r)[4], const Fragment (&values)[4],
                                          const float (&sk)[32], const Factors& decays) {
#pragma unroll
    for (int pair = 0; pair < 16; ++pair) {
      const ptx::Float2 value = ptx::unpack<Element>(values[pair / 4][pair % 4]);
      const ptx::Float2 c = decays[pair / 4].of_quarter(pair % 4);
      r[pair / 4][pair % 4] =
          ptx::pack<Element>(value.x - c.x * sk[2 * pair], value.y - c.y * sk[2 * pair + 1]);
    }
    hopper::pin(r);
  }

  // Returns what the next chunk needs to start.
  DEVICE Gates::Step step(StateRows& s, uint32_t n, float decay) const {
    Stage& stage = shared.stage(n);
    const Gates& gates = shared.gates(n);
    shared.gram_ready.wait(n);

    // (1) R = V^T - S K^T diag(c). S Q^T for (3) and c_last * S for (4) are formed meanwhile.
    // The products go by halves of K: there are registers for one rounded half only.
    Fragment left[4], right[4];
    float sk[32] = {}, o[32] = {};
    pack<Element>(left, s, 0);
    hopper::start_abt<Element>(sk, left, shared.k(n)[0], false);
    hopper::start_abt<Element>(o, left, stage.q[0], false);
    decay_half(s, 0, decay);
    shared.values_loaded.wait(n);
    hopper::finish(o);
    pack<Element>(right, s, 4);
    hopper::start_abt<Element>(sk, right, shared.k(n)[1], true);
    Fragment values[4], r[4];
    Factors key_read, query_read, key_write;
    const TransposedStrip own(stage.v[group], warp);
#pragma unroll
    for (int column = 0; column < 4; ++column) own.load(values[column], column);
    hopper::start_abt<Element>(o, right, stage.q[1], true);
    decay_half(s, 1, decay);
    hopper::finish(sk);
    ptx::pin(o);
    fetch(key_read, gates.key_read);
    shared.queries_used.arrive_warp(n);
    subtract_from_values(r, values, sk, key_read);

    // (2) U = R T^T. Meanwhile S Q^T gets its factors, scale * diag(c).
    float u[32] = {};
    fetch(query_read, gates.query_read);
    shared.inverse_ready.wait(n);
    hopper::start_abt_lower<Element>(u, r, stage.t());
    hopper::under_product(problem.plan.teams, [&] { scale_columns(o, query_read); });
    ptx::pin(o);
    fetch(key_write, gates.key_write);
    hopper::finish(u);

    // (3) O += U P^T
    Fragment plain[4], decayed[4];
    pack<Element>(plain, u);
    hopper::start_abt<Element>(o, plain, stage.p(), true);

    // (4) S += U diag(beta c_last / c) K
    scale_columns(u, key_write);
    pack<Element>(decayed, u);
    hopper::start_ab<Element>(s, decayed, shared.k(n));

    // While (4) runs, O replaces V in shared memory.
    hopper::finish<1>(o);
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      Fragment outputs;
      pack_fragment<Element>(outputs, o, column);
      own.store(outputs, column);
    }
    const Gates::Step next = shared.await_step(n + 1);
    hopper::finish(s);
    shared.consumed.arrive_warp(n);
    return next;
  }

  // Runs from chunk n until a state must be stored, loaded or erased. Returns the last chunk.
  DEVICE uint32_t run_steps(StateRows& s, uint32_t n) const {
    for (Gates::Step next = shared.gates(n).step;; ++n) {
      next = step(s, n, next.decay);
      if (!next.continues) return n;
    }
  }

  // The ballot lets it stay in a uniform register.
  DEVICE int own_rows(uint32_t n) const {
    const int half = own_half<Config>(problem.args, shared.chunk(n));
    return 64 * (group + (Config::kDirect ? half : ptx::ballot(half) != 0)) + 16 * warp;
  }

  // From slot n on. Returns true at the meeting of the rounds, and false at the end.
  DEVICE bool run(uint32_t n) const {
    const Args& args = problem.args;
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
      const int first_row = own_rows(n);
      if (pass == Pass::kSummary) {
        n = Summary<Config>{shared, problem, first_row}.run(n);
        for (float& entry : s) entry = 0.0f;  // So that it takes no registers meanwhile.
        continue;
      }
      if (const Chunk& first = shared.chunk(n); first.source.kind != StatePlace::kRegisters) {
        StateRows loaded;
        load_state<Config::kDirect>(loaded, args, problem.plan, first.source, first.head,
                                    first_row);
        // Or the state lives where it was loaded, and moves to and from the accumulators each step.
#pragma unroll
        for (int i = 0; i < kHeadDim / 2; ++i) s[i] = ptx::fresh_copy(loaded[i]);
      }
      shared.gates_ready.wait(n);
      // Multiplying by zero would not erase a state whose products overflow.
      if (shared.gates(n).erases) set_diagonal(s, 0.0f, first_row);

      n = run_steps(s, n);

      const Chunk& last = shared.chunk(n);
#pragma unroll 1
      for (const StatePlace& sink : last.sinks) {
        if (sink.kind == StatePlace::kRegisters) continue;
        store_state<Config::kDirect>(s, args, problem.plan, sink, last.head, first_row);
      }
    }
  }
};

}  // namespace gdn
