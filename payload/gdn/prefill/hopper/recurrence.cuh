// Generated from tools/kernels/gdn/prefill/hopper/recurrence.cuh. Do not edit.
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

#include "gdn/prefill/hopper/states.cuh"
#include "gdn/prefill/hopper/swap.cuh"
#include "mma/sm90/product.cuh"

namespace gdn {

template <class Config>
struct Recurrence {
  using Element = typename Config::Element;

  SharedStorage& shared;
  const Problem& problem;
  int group;  // 0 or 1
  int warp;   // of the group

  // Shared memory is slow while wgmmas read it, so factors are fetched well before their use.
  using Factors = ColumnVector::Fragment[4];

  DEVICE static void fetch(Factors& factors, const ColumnVector& vector) {
#pragma unroll
    for (int column = 0; column < 4; ++column) factors[column] = vector.of_block(column);
  }

  DEVICE static void scale_columns(float (&sums)[32], const Factors& factors) {
#pragma unroll
    for (int pair = 0; pair < 16; ++pair) {
      sums[2 * pair] *= factors[pair / 4].of_quarter(pair % 4).x;
      sums[2 * pair + 1] *= factors[pair / 4].of_quarter(pair % 4).y;
    }
  }

  template <int kCount>
  DEVICE static void pack(Fragment (&blocks)[4], const float (&sums)[kCount], int first = 0) {
#pragma unroll
    for (int i = 0; i < 4; ++i) pack_fragment<Element>(blocks[i], sums, first + i);
    hopper::pin(blocks);
  }

  // Without the branch the compiler moves these down to the last product, where nothing hides them.
  DEVICE static void decay_half(StateRows& s, int half, float decay) {
    if (decay == 1.0f) return;
#pragma unroll
    for (int i = 0; i < 32; ++i) s[32 * half + i] *= decay;
  }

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
  template <bool kOutputs>
  DEVICE Gates::Step step(StateRows& s, uint32_t n, float decay) const {
    Stage& stage = shared.stage(n);
    const Gates& gates = shared.gates(n);
    shared.gram_ready.wait(n);

    // (1) R = V^T - S K^T diag(c). S Q^T for (3) and c_last * S for (4) are formed meanwhile.
    // The products go by halves of K: with outputs there are registers for one rounded half only.
    Fragment left[4], right[4];
    float sk[32], o[32];
    pack(left, s, 0);
    hopper::start_abt<Element>(sk, left, shared.k(n)[0], false);
    if constexpr (kOutputs) {
      hopper::start_abt<Element>(o, left, stage.q[0], false);
      decay_half(s, 0, decay);
      shared.values_loaded.wait(n);
      hopper::finish(o);
    }
    pack(right, s, 4);
    hopper::start_abt<Element>(sk, right, shared.k(n)[1], true);
    if constexpr (!kOutputs) shared.values_loaded.wait(n);
    Fragment values[4], r[4];
    Factors key_read, query_read, key_write;
#pragma unroll
    for (int column = 0; column < 4; ++column)
      load_fragment<true>(values[column], stage.v[group], column, warp);
    if constexpr (!kOutputs) fetch(key_read, gates.key_read);
    if constexpr (kOutputs) hopper::start_abt<Element>(o, right, stage.q[1], true);
    else decay_half(s, 0, decay);
    decay_half(s, 1, decay);
    hopper::finish(sk);
    if constexpr (kOutputs) {
      ptx::pin(o);
      fetch(key_read, gates.key_read);
    }
    shared.queries_used.arrive_warp(n);
    subtract_from_values(r, values, sk, key_read);

    // (2) U = R T^T. Meanwhile S Q^T gets its factors, scale * diag(c).
    float u[32];
    if constexpr (kOutputs) fetch(query_read, gates.query_read);
    else fetch(key_write, gates.key_write);
    shared.inverse_ready.wait(n);
    constexpr bool kLowerT = !kOutputs || ptx::kStartsHalves;
    if constexpr (kLowerT) hopper::start_abt_lower<Element>(u, r, stage.t(), false);
    else hopper::start_abt<Element>(u, r, stage.t(), false);
    if constexpr (kOutputs) {
      hopper::under_product(problem.plan.teams, [&] { scale_columns(o, query_read); });
      ptx::pin(o);
      fetch(key_write, gates.key_write);
    }
    hopper::finish(u);

    // (3) O += U P^T
    Fragment plain[4], decayed[4];
    if constexpr (kOutputs) {
      pack(plain, u);
      // The bits are the same. In the general kernel the cheaper form makes ptxas serialise.
      constexpr bool kLowerP = Config::kDirect && ptx::kAddsToHalves;
      if constexpr (kLowerP) hopper::start_abt_lower<Element>(o, plain, stage.p(), true);
      else hopper::start_abt<Element>(o, plain, stage.p(), true);
    }

    // (4) S += U diag(beta c_last / c) K
    scale_columns(u, key_write);
    pack(decayed, u);
    hopper::start_ab<Element>(s, decayed, shared.k(n));

    // While (4) runs, O replaces V in shared memory.
    if constexpr (kOutputs) {
      hopper::finish<1>(o);
#pragma unroll
      for (int column = 0; column < 4; ++column) {
        Fragment outputs;
        pack_fragment<Element>(outputs, o, column);
        store_fragment<true>(outputs, stage.v[group], column, warp);
      }
    }
    shared.gates_ready.wait(n + 1);
    Gates::Step next = shared.gates(n + 1).step;
    next.continues = ptx::ballot(next.continues);
    hopper::finish(s);
    shared.consumed.arrive_warp(n);
    return next;
  }

  // Runs from chunk n until a state must be stored, loaded or erased. Returns the last chunk.
  template <bool kOutputs>
  DEVICE uint32_t run_steps(StateRows& s, uint32_t n) const {
    for (Gates::Step next = shared.gates(n).step;; ++n) {
      next = step<kOutputs>(s, n, next.decay);
      if (!next.continues) return n;
    }
  }

  DEVICE void run() const {
    const Args& args = problem.args;
    const int first_row = 64 * (group + own_half<Config>(shared, problem)) + 16 * warp;
    StateRows s = {};
    for (uint32_t n = 0;; ++n) {
      const Pass pass = shared.await<Config>(n);
      if (pass == Pass::kEnd) break;
      if (pass == Pass::kSwap) {
        shared.inverse_ready.wait(n);
        shared.values_loaded.wait(n);
        swap_rows(s, shared, n, group, warp);
        shared.queries_used.arrive_warp(n);
        shared.consumed.arrive_warp(n);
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

      n = pass == Pass::kOutputs ? run_steps<true>(s, n) : run_steps<false>(s, n);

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
