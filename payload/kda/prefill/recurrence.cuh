// Generated from tools/kernels/kda/prefill/recurrence.cuh. Do not edit.
// The state warps. Each keeps 16 rows of the [V, K] state in accumulators and, for each step:
//
//   U = ((w * v)^T - S E^T) T^T
//   O = scale * (S Q^T + U P^T)
//   S = S diag(decay) + U K
//
// E, Q and K already carry the gates. Tokens are columns, so each result is the next product's
// left operand and stays in registers.
#pragma once

#include "kda/prefill/instructions.cuh"

namespace kda {

struct StateWarp {
  Header& shared;
  const Problem& problem;
  uint32_t warp;

  DEVICE int first_row() const {
    return first_block_row(problem) + 16 * ptx::opaque(in_this_step(warp));
  }

  // In the order of the accumulators.
  DEVICE static void load_values(float (&values)[8], const Tile& slot, uint32_t block) {
    Fragment stored;
    load_fragment<true>(stored, slot, kValuePanels + block / 4, block % 4);
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      const ptx::Float2 pair = ptx::unpack<Element>(stored[quarter]);
      values[2 * quarter] = pair.x;
      values[2 * quarter + 1] = pair.y;
    }
  }

  // What the step's second half needs.
  struct Fetched {
    float values[8];
    ptx::Float2 t[3];
    Tile::Piece p;
  };

  DEVICE Fetched fetch(const Tile& slot, const Matrices& matrices, uint32_t own) const {
    Fetched step;
    load_values(step.values, slot, own);
    if (problem.args.write_gate.present) {
      float gates[8];
      load_values(gates, slot, own + problem.state_warps);
      for (int i = 0; i < 8; ++i) step.values[i] *= gates[i];
    }
    fetch_matrices(step, matrices);
    return step;
  }

  DEVICE static void fetch_matrices(Fetched& step, const Matrices& matrices) {
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      step.t[i] = reinterpret_cast<const ptx::Float2*>(matrices.solved.t[i])[lane_index()];
    }
    step.p = matrices.solved.p[lane_index()];
  }

  // sums += a P^T
  DEVICE static void add_pairs(float* sums, const Fragment& a, const Fetched& step) {
    const uint32_t (&p)[4] = step.p.pairs;
    portable::add_abt<Element>(sums, a, {{p[0], p[1], p[2], p[3]}});
  }

  // given(0), given(1) and so on, times T^T. In TF32, which spares both operands a rounding to 16
  // bits. Its k index is free to follow the accumulators' order, as long as T's does too.
  template <bool kUpper = false, class Given>
  DEVICE static void solve(float (&solved)[8], Given given, const Fetched& step) {
    Fragment r[2];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      r[i / 4][i % 2 * 2 + i / 2 % 2] = ptx::to_bits(given(i) * kRoundsToTf32);
    }
    float sums[2][4] = {};
#pragma unroll
    for (int turn = 0; turn < 3; ++turn) {
      const int i = turn == 0 ? 1 : (turn == 1) == kUpper ? 2 : 0;  // The last adds to the first.
      ptx::mma_tf32(sums[(i + !kUpper) / 2], r[(i + kUpper) / 2], ptx::to_bits(step.t[i].x),
                    ptx::to_bits(step.t[i].y));
    }
    for (int i = 0; i < 8; ++i) solved[i] = sums[i / 4][i % 4];
  }

  // They take the place of the warp's own columns of v, which turns them into rows.
  DEVICE void put_outputs(const Fragment& rounded, Tile& slot, const Step& step,
                          uint32_t own) const {
    store_fragment<true>(rounded, slot, kValuePanels + own / 4, own % 4);
    send_outputs(problem, slot, step, own);
  }

  DEVICE void load(State& s, const Step& step) const {
    state_port(problem, first_row()).load(s, step.source, step.head);
  }
  DEVICE void store(State& s, const Step& step) const {
    state_port(problem, first_row()).store(s, step.sink, step.head);
  }
};

struct Recurrence : StateWarp {
  DEVICE void advance(State& s, uint32_t n, uint32_t slot_offset) const {
    Tile& slot = shared.at<Tile>(slot_offset);
    const Matrices& matrices = shared.at<Matrices>(slot_offset);
    const uint32_t own = in_this_step(warp);
    Fetched fetched;
    Readings readings = {};
    Fragment u, rounded;
    read_state(readings, s, slot, matrices, problem, [&] { fetched = fetch(slot, matrices, own); });
    float solved[8], o[8];
    solve(solved, [&](int i) { return fetched.values[i] - readings[i]; }, fetched);
    pack_fragment<Element>(u, solved, 0);
    for (int i = 0; i < 8; ++i) o[i] = readings[8 + i];
    add_pairs(o, u, fetched);
    start_update(s, u, slot);
    for (float& sum : o) sum *= problem.plan.scale;
    pack_fragment<Element>(rounded, o, 0);
    put_outputs(rounded, slot, shared.step(n), own);
    finish_update(s, u);
  }
};

// `Steps` is a StateWarp with an `advance`.
template <class Steps>
DEVICE void run_states(const Steps& steps) {
  Header& shared = steps.shared;
  const Problem& problem = steps.problem;
  State s = {};
  uint32_t n = 0, slot = problem.slots_begin;
  // The shuffle tells the compiler that the warp takes one branch.
  auto duties = [&] { return ptx::shuffle<uint32_t>(shared.step(n).duties, 0); };
  auto next = [&] {
    shared.consumed.arrive_warp(n++);
    slot += problem.slot_bytes;
    if (slot == problem.slots_end) slot = problem.slots_begin;
    shared.prepared.wait(n);
  };
  for (shared.prepared.wait(0); !(duties() & Step::kEnds); next()) {
    if (duties() & Step::kLoads) steps.load(s, shared.step(n));
    // Every delay here adds to the time of a step, so this loop does nothing else.
    for (bool advances = duties() & Step::kAdvances; advances; next()) {
      const bool runs_on = duties() & Step::kRunsOn;
      steps.advance(s, n, slot);
      if (!runs_on) break;
    }
    if (duties() & Step::kStores) steps.store(s, shared.step(n));
  }
}

}  // namespace kda
