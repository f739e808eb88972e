// Generated from tools/kernels/kda/backward/cuda/erase_gates.cuh. Do not edit.
// GDN-2's erase gates of a lane's channels, from the last block to the first. KDA's are all 1.
#pragma once

#include "kda/backward/cuda/beta.cuh"

namespace kda::backward {

class EraseGates : View {
  using Pair = Piece<Element, 4>;

 public:
  DEVICE explicit EraseGates(const View& view) : View(view) {}

  DEVICE void start() {
    const int token = step.window.token + kBlock * (kBlocks - 1) + 4 * quarter();
    at_ = windows::row_of(args.erase_gate, token, step.head) + 2 * own_channel();
    load(kBlocks - 1);
  }

  // Negated.
  DEVICE Patch erasers(int block, const Patch& keys) {
    for (int n = 0; n < 4; ++n) given_[n] = next_[n];
    load(block - 1);
    Patch gated = keys;
    if (args.erase_gate.present) {
      Patch gates = given();
      if (args.beta_is_logit) {
        for (float& gate : gates.all) gate = sigmoid(gate);
      }
      gated = keys * gates;
    }
    return Patch::of([&](int c, int n) { return -gated.at(c, n); });
  }

  // From the sums of those erasers: stores the gates' gradients, and adds to the keys'.
  DEVICE void finish(int block, const Patch& keys, Patch by_erasers, Patch& by_keys) {
    if (args.erase_gate.present) {
      for (Pair& pair : given_) pair.words[0] |= step.hidden_zero();
      Patch gates = given(), grad = keys * by_erasers;
#pragma unroll
      for (int i = 0; i < 8 && args.beta_is_logit; ++i) {
        const float small = ptx::exp2(-ptx::magnitude(gates.all[i]) * kLog2E);
        const float larger = ptx::reciprocal(1 + small);  // of the gate, and 1 less that
        grad.all[i] *= small * larger * larger;
        gates.all[i] = gates.all[i] < 0 ? small * larger : larger;
      }
      for_own_tokens<Pair>(args.grad_erase_gate, block, 1, [&](int, int n, Pair& pair) {
        pair = Pair::of([&](int c) { return -problem.scale * grad.at(c, n); });
      });
      by_erasers = by_erasers * gates;
    } else {
      BetaGradient::add_erasers(*this, scratch<Scratch>().beta, block, keys * by_erasers);
    }
    for (int i = 0; i < 8; ++i) by_keys.all[i] -= by_erasers.all[i];
  }

 private:
  // With no branch, at whose end the loads would be waited for. A token past the end gets zeros.
  DEVICE void load(int block) {
    const int64_t stride = 2 * args.erase_gate.stride[0];
    const bool wanted = args.erase_gate.present && has_channels() && block >= 0;
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      next_[n] = {};
      ptx::load_if<uint32_t>(next_[n].words[0], at_ + n * stride, wanted && has_token(block, n));
    }
    at_ -= kBlock * stride;
  }

  DEVICE Patch given() const {
    return Patch::of([&](int c, int n) { return given_[n][c]; });
  }

  const char* at_;
  Pair given_[4], next_[4];
};

}  // namespace kda::backward
