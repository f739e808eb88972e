// The preparer warps take steps in turn. Each does all of a step's work that needs no state.
#pragma once

#include "kda/prefill/centring.cuh"
#include "kda/prefill/halving.cuh"
#include "kda/prefill/instructions.cuh"

namespace kda {

struct Preparer {
  Header& shared;
  const Problem& problem;
  uint32_t index;
  Copies copies{shared, problem, index};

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
      matrices.solved.p[row % 8 * 4 + pair % 4].pairs[row / 8 * 2 + pair / 4] =
          ptx::pack<Element>(values[0], values[1]);
    }
  }

  // T = (I + diag(beta) erased)^-1 diag(beta), by substitution in fp32. A lane takes a column.
  DEVICE void store_t(Matrices& matrices, const Patch& erased, float beta) const {
    const uint32_t lane = ptx::opaque(lane_index()), column = lane % kStep;
    auto& system = shared.at<Float4[kStep][4]>(scratch());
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
      matrices.solved.t[column / 8][lane / kStep * 8 + row][column % 8] =
          ptx::from_bits(ptx::to_tf32(value));
    }
  }

  DEVICE void form_products(Patch& erased, Patch& read, uint32_t slot, const LogGates& gates,
                            uint32_t steep) const {
    const Args& args = problem.args;
    Operands operands{args, shared.at<Tile>(slot), gates};
    if (args.beta_is_logit && args.erase_gate.present) operands.squash_erase_gates();
    if (args.l2norm) operands.normalise();
    if (steep) HalvedProducts(operands).make(steep, erased, read);
    if constexpr (is_bf16(Element{})) {
      CentredProducts(operands, shared.at<Matrices>(slot).centres)
          .add(kEveryBlock & ~steep, erased, read);
    }
    ptx::sync_warp();  // The gates and their centres have been read.
  }

  DEVICE void prepare(const Step& step, uint32_t n, uint32_t slot_index) {
    const Args& args = problem.args;
    const uint32_t slot = problem.slots_begin + slot_index * problem.slot_bytes;
    copies.start_gates(step, scratch());
    if (n >= problem.slots) shared.consumed.wait(n - problem.slots);
    copies.take_over(slot_index, slot, step);
    copies.start_keys(step, slot);
    const uint32_t beta_bits = load_beta(step);
    const LogGates::Head head = LogGates::fetch_head(args, step);
    if (step.source.kind == StatePlace::kInitial) {
#pragma unroll 1
      for (uint32_t warp = 0; warp < problem.state_warps; ++warp) {
        state_port(problem, first_block_row(problem) + 16 * warp).prefetch(step.source, step.head);
      }
    }

    copies.await_gates();
    const LogGates gates{shared, scratch()};
    Matrices& matrices = shared.at<Matrices>(slot);
    const uint32_t steep = gates.sum_up(problem, step, head, matrices);
    copies.start_values(step, slot);
    copies.await_keys();
    // The shuffle tells the compiler that the warp takes one branch.
    if (ptx::shuffle<uint32_t>(step.duties, 0) & Step::kAdvances) {
      Patch erased = {}, read = {};
      form_products(erased, read, slot, gates, steep);
      store_p(matrices, read);
      const float given = decode(beta_bits, args.beta.dtype);
      const float beta = args.beta_is_logit ? sigmoid(given) : given;
      store_t(matrices, erased, args.beta.present ? beta : 1.0f);
    }
    copies.finish_step();
  }

  DEVICE void run() {
    for (uint32_t n = index, slot = index;; n += problem.preparers, slot += problem.preparers) {
      if (slot >= problem.slots) slot -= problem.slots;
      shared.planned.wait(n);
      const Step step = shared.step(n);
      if (ptx::shuffle<uint32_t>(step.duties, 0) & Step::kEnds) {
        shared.prepared.arrive_warp(n);
        return copies.drain(n, slot, ptx::shuffle(step.token, 0));
      }
      prepare(step, n, slot);
      shared.prepared.arrive_warp(n);
    }
  }
};

}  // namespace kda
