// Generated from tools/kernels/kda/prefill/preparer.cuh. Do not edit.
// The preparer warps take steps in turn. Each does all of a step's work that needs no state.
#pragma once

#include "kda/prefill/centring.cuh"
#include "kda/prefill/halving.cuh"
#include "kda/prefill/instructions.cuh"
#include "kda/prefill/solving.cuh"

namespace kda {

template <Job kJob>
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

  DEVICE void form_products(Grams& grams, uint32_t slot, const LogGates& gates,
                            uint32_t steep) const {
    const Args& args = problem.args;
    Operands operands{args, shared.at<Tile>(slot), gates};
    if (args.beta_is_logit && args.erase_gate.present) operands.squash_erase_gates();
    if (args.l2norm) operands.normalise(grams);
    if (steep) make_halved(grams, operands, steep);
    if constexpr (is_bf16(Element{})) {
      add_centred(grams, operands, shared.at<Matrices>(slot).centres, kEveryGroup & ~steep);
    }
    ptx::sync_warp();  // The gates and their centres have been read.
  }

  DEVICE void prefetch_state(const Step& step) const {
#pragma unroll 1
    for (uint32_t warp = 0; warp < problem.state_warps; ++warp) {
      state_port(problem, first_block_row(problem) + 16 * warp).prefetch(step.source, step.head);
    }
  }

  DEVICE void prepare(const Step& step, uint32_t duties, uint32_t n, uint32_t slot_index) {
    const Args& args = problem.args;
    const uint32_t slot = problem.slots_begin + slot_index * problem.slot_bytes;
    copies.start_gates(step, scratch());
    if (n >= problem.slots) shared.consumed.wait(n - problem.slots);
    copies.template start_keys<kJob>(step, slot_index, slot);
    head.follow(args, ptx::shuffle<int>(step.head, 0));
    const BetaBits bits = load_beta(step);
    if (duties & Step::kLoads) prefetch_state(step);

    copies.await_gates();
    const LogGates gates{shared, scratch(), head};
    Matrices& matrices = shared.at<Matrices>(slot);
    const uint32_t steep = gates.sum_up(problem, step.length, matrices);
    copies.start_values(step, slot);
    copies.await_keys();
    Grams grams = {};
    form_products(grams, slot, gates, steep);
    if constexpr (kJob != Job::kReplay) store_p<kJob>(matrices, grams);
    const float given = decode(bits.wide | bits.narrow, args.beta.dtype);
    const float beta = args.beta_is_logit ? sigmoid(given) : given;
    store_t<kJob>(matrices, shared.at<System>(scratch()), grams, args.beta.present ? beta : 1.0f);
    copies.finish_step();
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
