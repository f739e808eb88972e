// Generated from tools/kernels/gdn/backward/portable/scans.cuh. Do not edit.
// The two scans by mma.sync: the portable prefill's block, with other steps for its state warps.
// The replay stores the prefill's U, which is R. The reverse scan has its own A: see gram.cuh.
//
//   X = (G K^T diag(c_last / c) + dO P) T
//   G = c_last * G + dO diag(c) Q - X diag(beta c) K
#pragma once

#include "delta/backward/scans.cuh"
#include "gdn/prefill/portable/block.cuh"

namespace gdn::backward {

using Scan = delta::backward::Scan<Problem>;

template <bool kBack>
struct ScanWarp : Recurrence<Variant<delta::backward::ScanTraits<Traits, kBack>>> {
  const Scan& scan;

  DEVICE void keep(const typename ScanWarp::State& s, uint32_t n) const {
    const int window = this->shared.chunk(n).window;
    if (!ptx::ballot(window >= 0)) return;
    delta::backward::keep_state<variant::Element>(scan.kept, window, s,
                                                  ptx::opaque(this->first_row),
                                                  this->args().value_dim, 2 * this->groups());
  }
};

struct Replay : ScanWarp<false> {
  DEVICE void read(Writes& writes, State& s, uint32_t n, Pass pass) const {
    // The derivative by a linear gate of zero depends on the state before it.
    const bool erases = shared.gates(n).erases && problem.gates.mode != kLinearGate;
    if (erases) set_diagonal(s, 0.0f, first_row);
    keep(s, n);
    Sums sk = {};
    Fragment r[4];
    read_state(sk, s, shared.k_or_q(n, false));
    subtract_from_values(r, sk, shared.gates(n));
    shared->matrices_ready.wait(n);
    for (int first = 0; first < 4; first += 2)
      solve_half<false, true>(writes.keys, sk, r, first, n);
    if (pass == Pass::kOutputs) store_outputs(n);
    ptx::sync_warp();
  }
};

struct Reverse : ScanWarp<true> {
  struct Writes {
    Fragment keys[4], queries[4];
  };

  DEVICE void read(Writes& writes, State& g, uint32_t n, Pass pass) const {
    const Chunk& chunk = shared.chunk(n);
    const Gates& gates = shared.gates(n);
    if (chunk.length > 0) delta::backward::change_unit(g, chunk.source, scan.scale);
    keep(g, n);
    Sums z = {};
    read_state(z, g, shared.k_or_q(n, false));
    scale_columns(z, gates.key_write, 0);
    ptx::wait_copies<0>();
    shared->matrices_ready.wait(n);
    ptx::sync_warp();
    if (pass != Pass::kTransition) add_outputs(z, writes.queries, n);

    Fragment rounded[4];
    for (int i = 0; i < 4; ++i) pack_fragment<Element>(rounded[i], z, i);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      float x[8] = {};
#pragma unroll
      for (int i = j; i < 4; ++i) {
        portable::add_product<Element, false>(x, rounded[i], shared.t_or_p(n, false), i, j);
      }
      put_block(x, 0, j);
      scale_columns(x, gates.key_read, j);
      pack_fragment<Element>(writes.keys[j], x, 0);
    }
    if (pass == Pass::kOutputs) store_outputs(n);
    ptx::sync_warp();
  }

  DEVICE void write(State& g, const Writes& writes, uint32_t n) const {
    const Chunk& chunk = shared.chunk(n);
    add_writes(g, shared.gates(n).step.decay, writes.keys, shared.k_or_q(n, false));
    if (ptx::ballot(chunk.pass != Pass::kTransition)) {
      add_writes(g, 1, writes.queries, shared.k_or_q(n, true));
    }
    if (chunk.length > 0) delta::backward::change_unit(g, chunk.sinks[0], scan.scale);
  }

 private:
  // z += dO P. `scaled` gets dO diag(c).
  DEVICE void add_outputs(Sums& z, Fragment (&scaled)[4], uint32_t n) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      load_fragment<true>(scaled[i], strip().tile, i, strip().column);
#pragma unroll
      for (int j = 0; j <= i; ++j) {
        portable::add_product<Element, false>(&z[8 * j], scaled[i], shared.t_or_p(n, true), j, i);
      }
      scale_fragment<Element>(scaled[i], shared.gates(n).query_read.of_block(i));
    }
  }
};

template <class Steps>
DEVICE void run_scan(const Scan& scan) {
  using Traits = typename Steps::Traits;
  run_block<Traits>(
      scan.problem, [&](const auto& warp) { run_states(Steps{{warp, scan}}); },
      [](auto plan) { delta::backward::in_turn<Traits::kReverse>(plan); });
}

}  // namespace gdn::backward
