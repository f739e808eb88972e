// The state warps. Each keeps 16 rows of the [V, K] state in accumulators and, for each step:
//
//   U = ((w * v)^T - S E^T) T^T
//   O = scale * (S Q^T + U P^T)
//   S = S diag(decay) + U K
//
// E, Q and K already carry the gates. Tokens are columns, so each result is the next product's
// left operand and stays in registers.
#pragma once

#include "kda/portable/shared.cuh"

namespace kda {

struct Recurrence {
  static constexpr int kBlocks = kKeyDim / 16;
  using State = float[8 * kBlocks];
  using Sums = float[8];

  Header& shared;
  const Problem& problem;
  uint32_t warp;

  DEVICE int first_row() const { return first_block_row(problem) + 16 * ptx::opaque(warp); }

  // S E^T and S Q^T. Then S decays.
  DEVICE static void read_state(Sums& erased, Sums& o, State& s, const Tile& slot,
                                const Matrices& matrices) {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      Fragment rounded;
      pack_fragment<Element>(rounded, s, block);
      portable::add_product<Element>(erased, rounded, &slot, kEraserPanels + block / 4, block % 4);
      portable::add_product<Element>(o, rounded, &slot, kQueryPanels + block / 4, block % 4);
      const ColumnVector::Fragment decay = matrices.decay[block / 4].of_block(block % 4);
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        s[8 * block + 2 * quarter] *= decay.of_quarter(quarter).x;
        s[8 * block + 2 * quarter + 1] *= decay.of_quarter(quarter).y;
      }
    }
  }

  // In TF32, which spares both operands a rounding to 16 bits. Its k index is free to follow the
  // accumulators' order, as long as T's does too.
  DEVICE void solve(Fragment& u, const Sums& erased, const Tile& slot,
                    const Matrices& matrices) const {
    // With no branch, the whole step can be scheduled as one.
    const bool gated = problem.args.write_gate.present;
    const uint32_t block = warp + (gated ? problem.state_warps : 0);
    Fragment v, w;
    load_fragment<true>(v, slot, kValuePanels + warp / 4, warp % 4);
    load_fragment<true>(w, slot, kValuePanels + block / 4, block % 4);
    float sums[2][4] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Fragment r;
#pragma unroll
      for (int lower = 0; lower < 2; ++lower) {
        const int quarter = 2 * half + lower;
        const ptx::Float2 value = ptx::unpack<Element>(v[quarter]);
        const ptx::Float2 gate = ptx::unpack<Element>(gated ? w[quarter] : kTwoOnes);
        r[lower] = ptx::to_tf32(gate.x * value.x - erased[2 * quarter]);
        r[2 + lower] = ptx::to_tf32(gate.y * value.y - erased[2 * quarter + 1]);
      }
#pragma unroll
      for (int i = half; i < 2; ++i) {
        const auto t = reinterpret_cast<const ptx::Float2*>(matrices.t[half][8 * i])[lane_index()];
        ptx::mma_tf32(sums[i], r, ptx::to_bits(t.x), ptx::to_bits(t.y));
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      u[i] = ptx::pack<Element>(sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]);
    }
  }

  // The outputs pass through the warp's own columns of v, to be turned into rows.
  DEVICE void store_outputs(Sums& o, Tile& slot, const StepRows& step) const {
    for (float& sum : o) sum *= problem.plan.scale;
    Fragment rounded;
    pack_fragment<Element>(rounded, o, 0);
    store_fragment<true>(rounded, slot, kValuePanels + warp / 4, warp % 4);
    ptx::sync_warp();
    const portable::Strip strip{slot, warp % 4, static_cast<uint32_t>(first_row())};
    const portable::Piece piece = strip.own_piece(kValuePanels + warp / 4);
    const portable::Rows rows{problem.args.output, step.token, step.head, step.length};
    auto* const target = reinterpret_cast<portable::Piece*>(strip.first_piece(rows));
    if (strip.top() < step.length && step.duties & Step::kOutputs) *target = piece;
  }

  DEVICE void advance(State& s, const StepRows& step, uint32_t slot_offset) const {
    Tile& slot = shared.at<Tile>(slot_offset);
    const Matrices& matrices = shared.at<Matrices>(slot_offset);
    Sums erased = {}, o = {};
    Fragment u;
    read_state(erased, o, s, slot, matrices);
    solve(u, erased, slot, matrices);
    const Tile::Piece p = matrices.p[lane_index()];
    portable::add_abt<Element>(o, u, {{p.pairs[0], p.pairs[1], p.pairs[2], p.pairs[3]}});
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      portable::add_product<Element, false>(&s[8 * block], u, &slot, kKeysPanels + block / 4,
                                            block % 4);
    }
    store_outputs(o, slot, step);
  }

  DEVICE void run() const {
    ptx::wait_previous_kernel();
    State s = {};
    for (uint32_t n = 0, slot = problem.slots_begin;; ++n, slot += problem.slot_bytes) {
      if (slot == problem.slots_end) slot = problem.slots_begin;
      shared.prepared.wait(n);
      const StepRows step = shared.step(n);
      const int length = ptx::shuffle<int>(step.length, 0);
      if (length == kNoMore) return;
      if (step.duties & Step::kLoads) {
        state_port(problem, first_row()).load(s, shared.step(n).source, step.head);
      }
      if (length > 0) advance(s, step, slot);
      if (step.duties & Step::kStores) {
        state_port(problem, first_row()).store(s, shared.step(n).sink, step.head);
      }
      shared.consumed.arrive_warp(n);
    }
  }
};

}  // namespace kda
