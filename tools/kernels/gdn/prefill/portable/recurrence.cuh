// The state warps. Each keeps 16 rows of the [V, K] state in accumulators and, for each chunk:
//
//   (1)  R = V^T - S K^T diag(c)
//   (2)  U = R T^T
//   (3)  O = scale * S Q^T diag(c) + U P^T
//   (4)  S = c_last * S + U diag(beta c_last / c) K
//
// Tokens are columns, so each result is the next product's left operand and stays in registers. A
// warp loads its own columns of V and stores its own outputs, and never waits for its like.
#pragma once

#include "delta/state_port.cuh"
#include "gdn/prefill/portable/shared.cuh"
#include "mma/sm80/copies.cuh"

namespace gdn {

template <class Config>
struct Recurrence {
  using Element = typename Config::Element;
  using Traits = typename Config::Traits;
  static constexpr int kMostGroups = Config::kMostKeyDim / portable::kGroup;
  using State = float[Config::kMostKeyDim / 2];
  using Sums = float[32];  // 16 rows by 64 tokens

  const SharedStorage& shared;
  const Problem& problem;
  int first_row;

  DEVICE const Args& args() const { return problem.args; }
  DEVICE int groups() const { return static_cast<int>(args().key_dim) / portable::kGroup; }

  // Their addresses are worked out at each use: there are no registers to keep them in.
  DEVICE StatePort<Traits> port() const {
    return {args(), problem.plan, static_cast<int>(ptx::opaque(first_row)), groups()};
  }
  DEVICE portable::Strip strip() const {
    const uint32_t own = ptx::opaque(ptx::thread_index()) / 32;
    return {shared.v()[own / 4], own % 4, ptx::opaque(first_row)};
  }

  // M has K rows, and every other state V.
  DEVICE bool has_rows(Pass pass) const {
    return first_row <
           static_cast<int>(pass == Pass::kTransition ? args().key_dim : args().value_dim);
  }

  // Of tokens from block `first` on.
  template <int kCount>
  DEVICE static void scale_columns(float (&sums)[kCount], const ColumnVector& factors, int first) {
#pragma unroll
    for (int pair = 0; pair < kCount / 2; ++pair) {
      const ptx::Float2 factor = factors.of_block(first + pair / 4).of_quarter(pair % 4);
      sums[2 * pair] *= factor.x;
      sums[2 * pair + 1] *= factor.y;
    }
  }

  // Starts to load what chunk n needs of V and of the initial state. Returns its pass.
  DEVICE Pass look_ahead(uint32_t n) const {
    const Pass pass = shared.await(n);
    if (pass == Pass::kEnd || !has_rows(pass)) return pass;
    const Chunk& chunk = shared.chunk(n);
    const int length = pass == Pass::kTransition ? 0 : chunk.length;  // V = 0
    strip().start_loading({args().v, chunk.token, chunk.v_head, length});
    ptx::commit_copies();
    port().prefetch(chunk.source, chunk.head);
    return pass;
  }

  // S K^T or S Q^T
  DEVICE void read_state(Sums& sums, const State& s, const Tile* tiles) const {
#pragma unroll
    for (int column = 0; column < 2 * kMostGroups; ++column) {
      if (column > 0 && column % 2 == 0 && column / 2 >= groups()) break;
      Fragment rounded;
      pack_fragment<Element>(rounded, s, column);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        portable::add_product<Element>(&sums[8 * i], rounded, tiles, i, column);
      }
    }
  }

  // Afterwards `sk` has what the rounding of R took away.
  DEVICE void subtract_from_values(Fragment (&r)[4], Sums& sk, const Gates& gates) const {
    const portable::Strip values = strip();
    ptx::wait_copies<0>();
    ptx::sync_warp();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      load_fragment<true>(r[i], values.tile, i, values.column);
      const ColumnVector::Fragment decays = gates.key_read.of_block(i);
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        const ptx::Float2 v = ptx::unpack<Element>(r[i][quarter]), c = decays.of_quarter(quarter);
        float* const read = &sk[8 * i + 2 * quarter];
        const float x = v.x - c.x * read[0], y = v.y - c.y * read[1];
        const ptx::Float2 rounded = ptx::unpack<Element>(r[i][quarter] = ptx::pack<Element>(x, y));
        read[0] = x - rounded.x, read[1] = y - rounded.y;
      }
    }
    ptx::sync_warp();  // The strip is free.
  }

  // Block `own` of the sums becomes the outputs of a block of tokens.
  template <int kCount>
  DEVICE void put_block(const float (&sums)[kCount], int own, int tokens) const {
    Fragment rounded;
    pack_fragment<Element>(rounded, sums, own);
    store_fragment<true>(rounded, strip().tile, tokens, strip().column);
  }

  DEVICE void store_outputs(uint32_t n) const {
    ptx::sync_warp();
    const Chunk& chunk = shared.chunk(n);
    strip().store({args().output, chunk.token, chunk.head, chunk.length});
  }

  // U for token blocks `first` and the next, and their outputs. Going by halves saves registers.
  // With kKeeps, U stands for the outputs, and `o` has the rest of R, for T's diagonal of ones.
  template <bool kOutputs, bool kKeeps = false>
  DEVICE void solve_half(Fragment (&writes)[4], Sums& o, const Fragment (&r)[4], int first,
                         uint32_t n) const {
    const Tile *t = shared.t_or_p(n, false), *p = shared.t_or_p(n, true);
    float u[16] = {};
    for (int i = 0; i < 16 && kKeeps; ++i) u[i] = o[8 * first + i];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (j <= first + i) portable::add_product<Element>(&u[8 * i], r[j], t, first + i, j);
      }
    }
    if constexpr (kOutputs) {
#pragma unroll
      for (int j = first; j < first + 2; ++j) {
        Fragment block;
        pack_fragment<Element>(block, u, j - first);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (i >= j) portable::add_product<Element>(&o[8 * i], block, p, j, i);
        }
        put_block(o, j, j);
      }
    }
    for (int i = 0; i < 2 && kKeeps; ++i) put_block(u, i, first + i);
    scale_columns(u, shared.gates(n).key_write, first);
    for (int i = 0; i < 2; ++i) pack_fragment<Element>(writes[first + i], u, i);
  }

  // The first three equations. `writes` gets U diag(beta c_last / c).
  DEVICE void solve(Fragment (&writes)[4], const State& s, uint32_t n, bool outputs) const {
    Sums sk = {}, o = {};
    Fragment r[4];
    read_state(sk, s, shared.k_or_q(n, false));
    subtract_from_values(r, sk, shared.gates(n));
    if (!outputs) {
      shared->matrices_ready.wait(n);
      solve_half<false>(writes, o, r, 0, n);
      return solve_half<false>(writes, o, r, 2, n);
    }
    // R waits in shared memory. ptxas would keep it in registers unrounded, and spill.
    strip().park(r);
    read_state(o, s, shared.k_or_q(n, true));
    scale_columns(o, shared.gates(n).query_read, 0);
    shared->matrices_ready.wait(n);
    strip().fetch_two(r, 0);
    solve_half<true>(writes, o, r, 0, n);
    strip().fetch_two(r, 2);
    solve_half<true>(writes, o, r, 2, n);
    store_outputs(n);
  }

  // S = decay * S + `writes` times the rows of `tiles`
  DEVICE void add_writes(State& s, float decay, const Fragment (&writes)[4],
                         const Tile* tiles) const {
#pragma unroll
    for (int group = 0; group < kMostGroups; ++group) {
      if (group > 0 && group >= groups()) break;
#pragma unroll
      for (int i = 0; i < 16; ++i) s[16 * group + i] *= decay;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int column = 2 * group + i % 2;
        portable::add_product<Element, false>(&s[8 * column], writes[i / 2], tiles, i / 2, column);
      }
    }
  }

  // A chunk's two halves. T and P are free between them.
  struct Writes {
    Fragment keys[4];
  };

  DEVICE void read(Writes& writes, State& s, uint32_t n, Pass pass) const {
    // Multiplying by zero would not erase a state whose products overflow.
    if (shared.gates(n).erases) set_diagonal(s, 0.0f, first_row);
    solve(writes.keys, s, n, pass == Pass::kOutputs);
  }

  DEVICE void write(State& s, const Writes& writes, uint32_t n) const {
    add_writes(s, shared.gates(n).step.decay, writes.keys, shared.k_or_q(n, false));
  }
};

// `Steps` is a Recurrence, which may have other halves.
template <class Steps>
DEVICE void run_states(const Steps& steps) {
  const SharedStorage& shared = steps.shared;
  typename Steps::State s = {};
  Pass pass = steps.look_ahead(0);
  for (uint32_t n = 0; pass != Pass::kEnd; ++n) {
    const Chunk& chunk = shared.chunk(n);
    typename Steps::Writes writes = {};
    if (steps.has_rows(pass)) {
      if (chunk.source.kind != StatePlace::kRegisters)
        steps.port().load(s, chunk.source, chunk.head);
      shared->loaded.wait(n);
      steps.read(writes, s, n, pass);
    } else {
      shared->matrices_ready.wait(n);  // to keep step
    }
    shared->matrices_used.arrive(n);
    pass = steps.look_ahead(n + 1);
    if (steps.has_rows(chunk.pass)) {
      steps.write(s, writes, n);
#pragma unroll 1
      for (const StatePlace& sink : chunk.sinks) {
        if (sink.kind != StatePlace::kRegisters) steps.port().store(s, sink, chunk.head);
      }
    }
    shared->consumed.arrive(n);
  }
}

}  // namespace gdn
