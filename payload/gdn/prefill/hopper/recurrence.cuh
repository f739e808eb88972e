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

#include "gdn/hopper/state_loop.cuh"

namespace gdn {

template <class Config>
struct Recurrence : StateWarp {
  using Element = typename Config::Element;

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
#pragma unroll
    for (int column = 0; column < 4; ++column)
      load_fragment<true>(values[column], stage.v[group], column, warp);
    hopper::start_abt<Element>(o, right, stage.q[1], true);
    decay_half(s, 1, decay);
    hopper::finish(sk);
    ptx::pin(o);
    fetch(key_read, gates.key_read);
    shared.queries_used.arrive_warp(n);
    subtract_from_values<Element>(r, values, sk, key_read);

    // (2) U = R T^T. Meanwhile S Q^T gets its factors, scale * diag(c).
    float u[32] = {};
    fetch(query_read, gates.query_read);
    shared.inverse_ready.wait(n);
    hopper::start_abt_lower<Element>(u, r, stage.t());
    hopper::under_product(parameters.problem.plan.teams, [&] { scale_columns(o, query_read); });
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
      store_fragment<true>(outputs, stage.v[group], column, warp);
    }
    const Gates::Step next = shared.await_step(n + 1);
    hopper::finish(s);
    shared.consumed.arrive_warp(n);
    return next;
  }

  DEVICE uint32_t run(StateRows& s, uint32_t n) const {
    return each_chunk(n, [&](uint32_t chunk, float decay) { return step(s, chunk, decay); });
  }
};

}  // namespace gdn
