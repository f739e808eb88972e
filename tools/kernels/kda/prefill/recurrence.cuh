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

  // In TF32, which spares both operands a rounding to 16 bits. Its k index is free to follow the
  // accumulators' order, as long as T's does too.
  DEVICE void solve(Fragment& u, const float* erased, const Tile& slot,
                    const Matrices& matrices) const {
    float values[8];
    load_values(values, slot, warp);
    if (problem.args.write_gate.present) {
      float gates[8];
      load_values(gates, slot, warp + problem.state_warps);
      for (int i = 0; i < 8; ++i) values[i] *= gates[i];
    }
    float sums[2][4] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Fragment r;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        r[i % 2 * 2 + i / 2] = ptx::to_tf32(values[4 * half + i] - erased[4 * half + i]);
      }
#pragma unroll
      for (int i = half; i < 2; ++i) {
        const auto* rows = reinterpret_cast<const ptx::Float2*>(matrices.solved.t[half][8 * i]);
        const ptx::Float2 t = rows[lane_index()];
        ptx::mma_tf32(sums[i], r, ptx::to_bits(t.x), ptx::to_bits(t.y));
      }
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
    Readings readings = {};
    Fragment u, rounded;
    read_state(readings, s, slot, matrices, problem);
    solve(u, readings, slot, matrices);
    const Tile::Piece p = matrices.solved.p[lane_index()];
    float o[8];
    for (int i = 0; i < 8; ++i) o[i] = readings[8 + i];
    portable::add_abt<Element>(o, u, {{p.pairs[0], p.pairs[1], p.pairs[2], p.pairs[3]}});
    start_update(s, u, slot);
    for (float& sum : o) sum *= problem.plan.scale;
    pack_fragment<Element>(rounded, o, 0);
    store_fragment<true>(rounded, slot, kValuePanels + warp / 4, warp % 4);
    send_outputs(problem, slot, step, warp);
    finish_update(s, u);
  }

  DEVICE void run() const {
    ptx::wait_previous_kernel();
    State s = {};
    for (uint32_t n = 0, slot = problem.slots_begin;; ++n, slot += problem.slot_bytes) {
      if (slot == problem.slots_end) slot = problem.slots_begin;
      shared.prepared.wait(n);
      const Step& step = shared.step(n);
      const uint32_t duties = ptx::shuffle<uint32_t>(step.duties, 0);
      if (duties & Step::kEnds) return;
      if (duties & Step::kLoads) state_port(problem, first_row()).load(s, step.source, step.head);
      if (duties & Step::kAdvances) advance(s, step, slot);
      if (duties & Step::kStores) state_port(problem, first_row()).store(s, step.sink, step.head);
      shared.consumed.arrive_warp(n);
    }
  }
};

}  // namespace kda
