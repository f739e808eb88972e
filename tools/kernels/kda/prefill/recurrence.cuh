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

struct Recurrence {
  Header& shared;
  const Problem& problem;
  uint32_t warp;

  DEVICE int first_row() const { return first_block_row(problem) + 16 * ptx::opaque(warp); }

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
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      step.t[i] = reinterpret_cast<const ptx::Float2*>(matrices.solved.t[i])[lane_index()];
    }
    step.p = matrices.solved.p[lane_index()];
    return step;
  }

  // In TF32, which spares both operands a rounding to 16 bits. Its k index is free to follow the
  // accumulators' order, as long as T's does too.
  DEVICE static void solve(Fragment& u, const float* erased, const Fetched& step) {
    Fragment r[2];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      r[i / 4][i % 2 * 2 + i / 2 % 2] = ptx::to_bits((step.values[i] - erased[i]) * kRoundsToTf32);
    }
    float sums[2][4] = {};
#pragma unroll
    for (int turn = 0; turn < 3; ++turn) {
      const int i = turn < 2 ? 1 - turn : 2;  // The last adds to the first.
      ptx::mma_tf32(sums[i > 0], r[i / 2], ptx::to_bits(step.t[i].x), ptx::to_bits(step.t[i].y));
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      u[i] = ptx::pack<Element>(sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]);
    }
  }

  // The outputs take the place of the warp's own columns of v, which turns them into rows.
  DEVICE void advance(State& s, const Step& step, uint32_t slot_offset) const {
    Tile& slot = shared.at<Tile>(slot_offset);
    const Matrices& matrices = shared.at<Matrices>(slot_offset);
    const uint32_t own = in_this_step(warp);
    Fetched fetched;
    Readings readings = {};
    Fragment u, rounded;
    read_state(readings, s, slot, matrices, problem, [&] { fetched = fetch(slot, matrices, own); });
    solve(u, readings, fetched);
    float o[8];
    for (int i = 0; i < 8; ++i) o[i] = readings[8 + i];
    const uint32_t (&p)[4] = fetched.p.pairs;
    portable::add_abt<Element>(o, u, {{p[0], p[1], p[2], p[3]}});
    start_update(s, u, slot);
    for (float& sum : o) sum *= problem.plan.scale;
    pack_fragment<Element>(rounded, o, 0);
    store_fragment<true>(rounded, slot, kValuePanels + own / 4, own % 4);
    send_outputs(problem, slot, step, own);
    finish_update(s, u);
  }

  DEVICE void run() const {
    ptx::wait_previous_kernel();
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
      const Step& first = shared.step(n);
      if (duties() & Step::kLoads) {
        state_port(problem, first_row()).load(s, first.source, first.head);
      }
      // Every delay here adds to the time of a step, so this loop does nothing else.
      for (bool advances = duties() & Step::kAdvances; advances; next()) {
        const bool runs_on = duties() & Step::kRunsOn;
        advance(s, shared.step(n), slot);
        if (!runs_on) break;
      }
      const Step& last = shared.step(n);
      if (duties() & Step::kStores) state_port(problem, first_row()).store(s, last.sink, last.head);
    }
  }
};

}  // namespace kda
