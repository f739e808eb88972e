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
  HeadGates head{problem.args};

  DEVICE uint32_t scratch() const { return kHeaderBytes + index * kScratchBytes; }

  // KDA's beta for token lane % 16. With one register for both widths, the loads would wait.
  struct BetaBits {
    uint32_t wide = 0, narrow = 0;
  };

  DEVICE BetaBits load_beta(const Step& step) const {
    const delta::GateView& beta = problem.beta;
    const uint32_t row = ptx::opaque(lane_index()) % kStep;
    const char* at = beta.data + uint64_t{beta.token_bytes} * (step.token + row) +
                     uint64_t{beta.head_bytes} * step.head;
    const bool wanted = problem.args.beta.present && row < step.length;
    const bool wide = problem.args.beta.dtype == DType::kFloat32;
    BetaBits bits;
    ptx::load_if<uint32_t>(bits.wide, at, wanted && wide);
    ptx::load_if<uint16_t>(bits.narrow, at, wanted && !wide);
    return bits;
  }

  // Under strong decay the diagonal is most of an output, so its operands were not rounded again.
  DEVICE static void store_p(Matrices& matrices, const Grams& grams) {
    const uint32_t lane = ptx::opaque(lane_index());
    const int ahead = lane / 4 - lane % 4 * 2;
    uint32_t diagonal[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float own = sum_over_lanes<4>(grams.undecayed[half]);
      auto entry = [&](int i) {
        return ahead > i ? grams.diagonal[half][2 + i] : ahead == i ? own : 0.0f;
      };
      diagonal[half] = ptx::pack<Element>(entry(0), entry(1));
    }
    matrices.solved.p[lane] = {{diagonal[0], 0, HalfStep::pack(grams.corner + 2), diagonal[1]}};
  }

  // T = (I + diag(beta) erased)^-1 diag(beta), by substitution in fp32. A lane takes a column.
  DEVICE void store_t(Matrices& matrices, const Grams& grams, float beta) const {
    const uint32_t lane = ptx::opaque(lane_index()), column = lane % kStep;
    auto& system = shared.at<Float4[kStep][4]>(scratch());
    auto put = [&](const GramQuarter& erased, int half, int side) {
      const float factor = -ptx::shuffle(beta, 8 * half + lane / 4);
      reinterpret_cast<ptx::Float2*>(system[8 * half + lane / 4])[4 * side + lane % 4] = {
          factor * erased[0], factor * erased[1]};
    };
    put(grams.diagonal[0], 0, 0);
    put(grams.corner, 1, 0);
    put(grams.diagonal[1], 1, 1);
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
      matrices.solved.t[column / 8][lane / kStep * 8 + row][column % 8] = value * kRoundsToTf32;
    }
  }

  DEVICE Grams form_products(uint32_t slot, const LogGates& gates, uint32_t steep) const {
    const Args& args = problem.args;
    Operands operands{args, shared.at<Tile>(slot), gates};
    if (args.beta_is_logit && args.erase_gate.present) operands.squash_erase_gates();
    Grams grams = {};
    if (args.l2norm) operands.normalise(grams);
    if (steep) make_halved(grams, operands, steep);
    if constexpr (is_bf16(Element{})) {
      add_centred(grams, operands, shared.at<Matrices>(slot).centres, kEveryGroup & ~steep);
    }
    ptx::sync_warp();  // The gates and their centres have been read.
    return grams;
  }

  DEVICE void prepare(const Step& step, uint32_t duties, uint32_t n, uint32_t slot_index) {
    const Args& args = problem.args;
    const uint32_t slot = problem.slots_begin + slot_index * problem.slot_bytes;
    copies.start_gates(step, scratch());
    if (n >= problem.slots) shared.consumed.wait(n - problem.slots);
    copies.start_keys(step, slot_index, slot);
    head.follow(args, ptx::shuffle<int>(step.head, 0));
    const BetaBits beta_bits = load_beta(step);
    if (duties & Step::kLoads) prefetch_state(step);

    copies.await_gates();
    const LogGates gates{shared, scratch(), head};
    Matrices& matrices = shared.at<Matrices>(slot);
    const uint32_t steep = gates.sum_up(problem, step.length, matrices);
    copies.start_values(step, slot);
    copies.await_keys();
    const Grams grams = form_products(slot, gates, steep);
    store_p(matrices, grams);
    const float given = decode(beta_bits.wide | beta_bits.narrow, args.beta.dtype);
    const float beta = args.beta_is_logit ? sigmoid(given) : given;
    store_t(matrices, grams, args.beta.present ? beta : 1.0f);
    copies.finish_step();
  }

  DEVICE void prefetch_state(const Step& step) const {
#pragma unroll 1
    for (uint32_t warp = 0; warp < problem.state_warps; ++warp) {
      state_port(problem, first_block_row(problem) + 16 * warp).prefetch(step.source, step.head);
    }
  }

  DEVICE void run() {
    for (uint32_t n = index, slot = index;; n += problem.preparers, slot += problem.preparers) {
      if (slot >= problem.slots) slot -= problem.slots;
      shared.planned.wait(n);
      const Step& step = shared.step(n);
      // The shuffle tells the compiler that the warp takes one branch.
      const uint32_t duties = ptx::shuffle<uint32_t>(step.duties, 0);
      if (duties & Step::kEnds) {
        shared.prepared.arrive_warp(n);
        return copies.drain(n, slot, ptx::shuffle(step.token, 0));
      }
      prepare(step, duties, n, slot);
      shared.prepared.arrive_warp(n);
    }
  }
};

}  // namespace kda
