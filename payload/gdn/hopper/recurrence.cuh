// Generated from tools/kernels/gdn/hopper/recurrence.cuh. Do not edit.
// The state warpgroups. Each keeps 64 rows of the [V, K] state in accumulators and, for each chunk:
//
//   R = V^T - S K^T diag(c)
//   U = R T^T
//   O = scale * S Q^T diag(c) + U P^T
//   S = c_last * S + U diag(beta c_last / c) K
//
// Everything is transposed, with tokens as columns, so that each result is the next product's
// A operand and never leaves the registers.
#pragma once

#include "gdn/hopper/shared.cuh"
#include "gdn/padding.cuh"
#include "gdn/state_io.cuh"
#include "hopper/product.cuh"

namespace gdn {

template <class Config>
struct Recurrence {
  using Element = typename Config::Element;

  Shared& shared;
  const Problem& problem;
  int group;  // 0 or 1
  int warp;   // of the group

  DEVICE static void scale_columns(float (&sums)[32], const ColumnVector& vector) {
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      const ColumnVector::Share factors = vector.of_block(column);
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        sums[8 * column + 2 * quarter] *= factors.of_quarter(quarter).x;
        sums[8 * column + 2 * quarter + 1] *= factors.of_quarter(quarter).y;
      }
    }
  }

  template <int kCount>
  DEVICE static void pack(Block (&blocks)[4], const float (&sums)[kCount], int first = 0) {
#pragma unroll
    for (int i = 0; i < 4; ++i) pack_block<Element>(blocks[i], sums, first + i);
    hopper::pin(blocks);
  }

  DEVICE void load_values(Block (&values)[4], const Tile& v) const {
#pragma unroll
    for (int column = 0; column < 4; ++column) load_block<true>(values[column], v, column, warp);
  }

  DEVICE void subtract_from_values(Block (&r)[4], const float (&sk)[32], const Gates& gates,
                                   const Tile& v) const {
    load_values(r, v);
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      const ColumnVector::Share decays = gates.key_read.of_block(column);
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        const ptx::Float2 value = ptx::unpack<Element>(r[column][quarter]);
        const ptx::Float2 c = decays.of_quarter(quarter);
        const int i = 8 * column + 2 * quarter;
        r[column][quarter] = ptx::pack<Element>(value.x - c.x * sk[i], value.y - c.y * sk[i + 1]);
      }
    }
  }

  // Returns whether the next chunk follows at once, with no state to store or load between.
  template <bool kOutputs>
  DEVICE bool step(StateRows& s, uint32_t n) const {
    Stage& stage = shared.stage(n);
    const Gates& gates = shared.gates(n);
    shared.gram_ready.wait(n);
    if constexpr (kOutputs) shared.queries_loaded.wait(n);

    // By halves of K, so that R can take the first half's registers while the last product runs.
    Block left[4], right[4];
    float sk[32], o[32];
    pack(left, s, 0);
    hopper::start_abt<Element>(sk, left, shared.k(n)[0], false);
    pack(right, s, 4);
    hopper::start_abt<Element>(sk, right, shared.k(n)[1], true);
    if constexpr (kOutputs) {
      hopper::start_abt<Element>(o, left, stage.q[0], false);
      hopper::start_abt<Element>(o, right, stage.q[1], true);
    }
    // Without the branch the compiler moves these down to the last product, where nothing hides them.
    if (const float decay = gates.decay; decay != 1.0f) {
#pragma unroll
      for (float& element : s) element *= decay;
    }
    // An erased state is dropped: its products may have overflowed, and zero times that is NaN.
    const bool remembers = ptx::ballot(!gates.erases) != 0;
    const bool follows = ptx::ballot(shared.chunk(n).next_follows) != 0;
    shared.values_loaded.wait(n);

    Block r[4];
    hopper::finish<kOutputs ? 1 : 0>(sk);
    subtract_from_values(r, sk, gates, stage.v[group]);
    if (!remembers) load_values(r, stage.v[group]);
    hopper::pin(r);
    shared.t_and_p_ready.wait(n);
    if constexpr (kOutputs) hopper::finish(o);

    float u[32];
    hopper::start_abt<Element>(u, r, stage.t, false);
    if constexpr (kOutputs) {
      scale_columns(o, gates.query_read);
      ptx::pin(o);
    }
    hopper::finish(u);

    Block plain[4], decayed[4];
    if constexpr (kOutputs) {
      pack(plain, u);
      hopper::start_abt<Element>(o, plain, stage.p, remembers);
    }
    scale_columns(u, gates.key_write);
    pack(decayed, u);
    hopper::start_ab<Element>(s, decayed, shared.k(n), remembers);

    if constexpr (kOutputs) {
      hopper::finish<1>(o);
#pragma unroll
      for (int column = 0; column < 4; ++column) {
        Block outputs;
        pack_block<Element>(outputs, o, column);
        store_block<true>(outputs, stage.v[group], column, warp);
      }
      ptx::fence_async_proxy();
    }
    hopper::finish(s);
    shared.consumed.arrive_warp(n);
    return follows;
  }

  DEVICE void run() const {
    const Args& args = problem.args;
    if (args.split_values && group == 1) return;
    const int first_row = 64 * (group + value_half(args)) + 16 * warp;
    ptx::wait_previous_kernel();

    StateRows s = {};
    for (uint32_t n = 0;; ++n) {
      const Pass pass = shared.await_as_warp(n);
      if (pass == Pass::kEnd) break;
      if (const Chunk& first = shared.chunk(n); first.source.kind != StatePlace::kRegisters) {
        StateRows loaded;
        load_state(loaded, args, problem.plan, first.source, first.head, first_row);
        // Or the state lives where it was loaded, and moves to and from the accumulators each step.
#pragma unroll
        for (int i = 0; i < kHeadDim / 2; ++i) s[i] = ptx::fresh_copy(loaded[i]);
      }

      if (pass == Pass::kOutputs) {
        while (step<true>(s, n)) ++n;
      } else {
        while (step<false>(s, n)) ++n;
      }

      const Chunk& last = shared.chunk(n);
#pragma unroll 1
      for (const StatePlace& sink : last.sinks) {
        if (sink.kind == StatePlace::kRegisters) continue;
        store_state(s, args, problem.plan, sink, last.head, first_row);
      }
    }

    if (problem.plan.phase == Phase::kFinish && group == 0) {
      zero_rows(args, 0, shared.first_token, 32 * warp + lane_index(), 128);
      zero_rows(args, shared.end_token, args.tokens, 32 * warp + lane_index(), 128);
    }
  }
};

}  // namespace gdn
