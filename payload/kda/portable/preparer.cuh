// Generated from tools/kernels/kda/portable/preparer.cuh. Do not edit.
// The preparer warps take steps in turn. Each does all of a step's work that needs no state.
#pragma once

#include "kda/portable/decay.cuh"

namespace kda {

struct Preparer {
  Header& shared;
  const Problem& problem;
  uint32_t index;

  DEVICE uint32_t scratch() const { return kHeaderBytes + index * kScratchBytes; }

  // The bits of KDA's beta for token lane % 16.
  DEVICE uint32_t load_beta(const Step& step) const {
    const delta::GateView& beta = problem.beta;
    const int row = lane_index() % kStep;
    const char* at = beta.data + uint64_t{beta.token_bytes} * (step.token + row) +
                     uint64_t{beta.head_bytes} * step.head;
    const bool wanted = problem.args.beta.present && row < step.length;
    const bool wide = problem.args.beta.dtype == DType::kFloat32;
    uint32_t bits = 0;
    ptx::load_if<uint32_t>(bits, at, wanted && wide);
    ptx::load_if<uint16_t>(bits, at, wanted && !wide);
    return bits;
  }

  DEVICE static void store_p(Matrices& matrices, const Patch& read) {
    const uint32_t lane = ptx::opaque(lane_index());
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t row = lane / 4 * 2 + i / 2, pair = lane % 4 * 2 + i % 2;
      const float* values = &read[i / 2][i % 2 * 2];
      matrices.p[row % 8 * 4 + pair % 4].pairs[row / 8 * 2 + pair / 4] =
          ptx::pack<Element>(values[0], values[1]);
    }
  }

  // T = (I + diag(beta) erased)^-1 diag(beta), by substitution in fp32. A lane takes a column.
  DEVICE void store_t(Matrices& matrices, const Patch& erased, float beta) const {
    const uint32_t lane = ptx::opaque(lane_index()), column = lane % kStep;
    auto& system = shared.at<Float4[kStep][4]>(scratch());
    ptx::sync_warp();  // The gates have been read.
#pragma unroll
    for (int token = 0; token < 2; ++token) {
      const uint32_t row = lane / 4 * 2 + token;
      const float factor = -ptx::shuffle(beta, row);
      Float4 scaled;
      for (int i = 0; i < 4; ++i) scaled.of[i] = factor * erased[token][i];
      system[row][lane % 4] = scaled;
    }
    ptx::sync_warp();
    float x[kStep];
#pragma unroll
    for (int row = 0; row < kStep; ++row) {
      x[row] = row == column ? beta : 0.0f;
#pragma unroll
      for (int first = 0; first < row; first += 4) {
        const Float4 factors = system[row][first / 4];
#pragma unroll
        for (int m = first; m < first + 4; ++m) {
          if (m < row) x[row] += factors.of[m % 4] * x[m];
        }
      }
    }
#pragma unroll
    for (int row = 0; row < 8; ++row) {
      const float value = lane < kStep ? x[row] : x[8 + row];
      matrices.t[column / 8][lane / kStep * 8 + row][column % 8] =
          ptx::from_bits(ptx::to_tf32(value));
    }
  }

  DEVICE void prepare(const Step& step, uint32_t n, uint32_t slot_offset) const {
    const Args& args = problem.args;
    const LogGates gates{shared, scratch()};
    gates.start_loading(args, step);
    const uint32_t beta_bits = load_beta(step);
    const LogGates::Head head = LogGates::fetch_head(args, step);
    if (step.source.kind == StatePlace::kInitial) {
#pragma unroll 1
      for (uint32_t warp = 0; warp < problem.state_warps; ++warp) {
        state_port(problem, first_block_row(problem) + 16 * warp).prefetch(step.source, step.head);
      }
    }
    if (n >= problem.slots) shared.consumed.wait(n - problem.slots);
    Tile& slot = shared.at<Tile>(slot_offset);
    start_loading(slot, problem, step);

    ptx::wait_copies<1>();  // all but v and w
    ptx::sync_warp();
    gates.finish(args, step, head);
    if (args.beta_is_logit && args.erase_gate.present) squash_erase_gates(slot);
    ptx::sync_warp();
    Matrices& matrices = shared.at<Matrices>(slot_offset);
    gates.store_decay(matrices);
    Patch erased, read;
    DecayedProducts(args, slot, gates).run(erased, read);
    store_p(matrices, read);
    const float given = decode(beta_bits, args.beta.dtype);
    const float beta = args.beta_is_logit ? sigmoid(given) : given;
    store_t(matrices, erased, args.beta.present ? beta : 1.0f);
    ptx::wait_copies<0>();
  }

  DEVICE void run() const {
    for (uint32_t n = index, slot = index;; n += problem.preparers, slot += problem.preparers) {
      if (slot >= problem.slots) slot -= problem.slots;
      shared.planned.wait(n);
      const Step step = shared.step(n);
      // The shuffle tells the compiler that the warp takes one branch.
      if (ptx::shuffle<int>(step.length, 0) == kNoMore) return shared.prepared.arrive_warp(n);
      prepare(step, n, problem.slots_begin + slot * problem.slot_bytes);
      shared.prepared.arrive_warp(n);
    }
  }
};

}  // namespace kda
