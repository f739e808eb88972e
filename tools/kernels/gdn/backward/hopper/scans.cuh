// The state warps' steps in the two scans. The replay runs the forward pass again without its
// outputs, and keeps U and S. The reverse scan carries G, the state's gradient, from the last chunk
// to the first, with the forward pass's T, P and factors:
//
//   (8)  dV = (G K^T diag(beta c_last / c) + dO P) T
//   (9)  G  = c_last * G + scale * dO diag(c) Q - dV diag(c) K
//
// Each rounds its state for its first product, and keeps those very registers on entering a window.
#pragma once

#include "gdn/backward/hopper/parameters.h"
#include "gdn/hopper/state_loop.cuh"

namespace gdn::backward {

static_assert(sizeof(RightSquare) == kWindowStateBytes);

template <class Config>
struct WindowSteps : StateWarp {
  using Element = typename Config::Element;

  // Starts x = S K^T, and decays S meanwhile.
  DEVICE void read_keys(float (&x)[32], StateRows& s, uint32_t n, float decay) const {
    Fragment halves[2][4];
    for (int half = 0; half < 2; ++half) pack<Element>(halves[half], s, 4 * half);
    if (const int window = shared.chunk(n).window; ptx::ballot(window >= 0)) {
      RightSquare& kept = static_cast<RightSquare*>(parameters.window_states)[window];
#pragma unroll
      for (int column = 0; column < 8; ++column) {
        ptx::in_global_memory(&kept)->store(halves[column / 4][column % 4], first_row / 16, column);
      }
    }
    shared.gram_ready.wait(n);
    hopper::start_abt<Element>(x, halves[0], shared.k(n)[0], false);
    hopper::start_abt<Element>(x, halves[1], shared.k(n)[1], true);
    for (int half = 0; half < 2; ++half) decay_half(s, half, decay);
    shared.values_loaded.wait(n);
  }

  DEVICE void load_values(Fragment (&values)[4], uint32_t n) const {
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      load_fragment<true>(values[column], shared.stage(n).v[group], column, warp);
    }
  }

  // S += x diag(factors) K, while x replaces the values. Returns what the next chunk needs.
  DEVICE Gates::Step write_keys(StateRows& s, float (&x)[32], const Factors& factors,
                                uint32_t n) const {
    Fragment plain[4], scaled[4];
    pack<Element>(plain, x);
    scale_columns(x, factors);
    pack<Element>(scaled, x);
    hopper::start_ab<Element>(s, scaled, shared.k(n));
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      store_fragment<true>(plain[column], shared.stage(n).v[group], column, warp);
    }
    const Gates::Step next = shared.await_step(n + 1);
    hopper::finish(s);
    shared.consumed.arrive_warp(n);
    return next;
  }

  // Equations (1), (2) and (4) of the forward pass.
  DEVICE Gates::Step advance(StateRows& s, uint32_t n, float decay) const {
    const Gates& gates = shared.gates(n);
    float x[32] = {}, u[32] = {};
    read_keys(x, s, n, decay);
    Fragment values[4], r[4];
    Factors factors;
    load_values(values, n);
    hopper::finish(x);
    fetch(factors, gates.key_read);
    shared.queries_used.arrive_warp(n);
    subtract_from_values<Element>(r, values, x, factors);

    shared.inverse_ready.wait(n);
    hopper::start_abt_lower<Element>(u, r, shared.stage(n).t());
    fetch(factors, gates.key_write);
    hopper::finish(u);
    return write_keys(s, u, factors, n);
  }

  // A running product's operands may not be read, so dO is loaded a second time for this.
  DEVICE void write_queries(StateRows& g, uint32_t n) const {
    Fragment scaled[4];
    load_values(scaled, n);
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      scale_fragment<Element>(scaled[column], shared.gates(n).query_read.of_block(column));
    }
    hopper::pin(scaled);
    ptx::pin(g);
    hopper::start_ab<Element>(g, scaled, shared.stage(n).q);
  }

  // Equations (8) and (9).
  DEVICE Gates::Step retreat(StateRows& g, uint32_t n, float decay) const {
    Stage& stage = shared.stage(n);
    const Gates& gates = shared.gates(n);
    float x[32] = {};
    read_keys(x, g, n, decay);
    Fragment outputs[4], rounded[4];
    Factors factors;
    fetch(factors, gates.key_write);
    hopper::finish(x);
    load_values(outputs, n);
    scale_columns(x, factors);
    ptx::pin(x);
    hopper::pin(outputs);
    shared.inverse_ready.wait(n);  // for P too
    hopper::start_ab<Element>(x, outputs, stage.p());
    write_queries(g, n);
    hopper::finish<1>(x);
    pack<Element>(rounded, x);

    float dv[32] = {};
    auto& halves = reinterpret_cast<float (&)[2][16]>(dv);
    for (int half = 0; half < 2; ++half) {
      hopper::start_ab_lower<Element>(halves[half], rounded, stage.t(), half);
    }
    fetch(factors, gates.key_read);
    hopper::finish(dv);
    ptx::pin(g);
    shared.queries_used.arrive_warp(n);
    return write_keys(g, dv, factors, n);
  }

  DEVICE uint32_t run(StateRows& s, uint32_t n) const {
    if (Config::Traits::kReverse && ptx::ballot(shared.chunk(n).pass != Pass::kTransition)) {
      return each_chunk(n, [&](uint32_t chunk, float decay) { return retreat(s, chunk, decay); });
    }
    return each_chunk(n, [&](uint32_t chunk, float decay) { return advance(s, chunk, decay); });
  }
};

}  // namespace gdn::backward
