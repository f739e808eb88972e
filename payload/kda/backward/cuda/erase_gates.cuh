// Generated from tools/kernels/kda/backward/cuda/erase_gates.cuh. Do not edit.
// GDN-2's erase gates of a lane's channels, from the last block to the first. KDA's are all 1.
#pragma once

#include "kda/backward/cuda/decays.cuh"

namespace kda::backward {

class EraseGates : View {
  using Pair = Piece<Element, 4>;

 public:
  DEVICE explicit EraseGates(const View& view) : View(view) {
    for (Pair& pair : next_) pair = {ptx::pack<Element>(1, 1)};
  }

  DEVICE void start() {
    if (args.erase_gate.present && has_channels()) load(kBlocks - 1);
  }

  DEVICE Patch take(int block) {
    for (int n = 0; n < 4; ++n) given_[n] = next_[n];
    Patch gates = Patch::of([&](int c, int n) { return given_[n][c]; });
    if (!args.erase_gate.present) return gates;
    if (block > 0) load(block - 1);
    if (!args.beta_is_logit) return gates;
    for (float& gate : gates.all) gate = sigmoid(gate);
    return gates;
  }

  // Of the block that was taken last. `by_gate` gives a gradient.
  template <class Gradient>
  DEVICE void store(int block, Gradient by_gate) const {
    if (!args.erase_gate.present) return;
    Patch grad = Patch::of(by_gate);
    if (args.beta_is_logit) {
      grad = Patch::of([&](int c, int n) {
        const float small = ptx::exp2(-ptx::magnitude(given_[n][c]) * kLog2E);
        const float larger = ptx::reciprocal(1 + small);  // of the gate, and 1 less that
        return grad.at(c, n) * small * larger * larger;
      });
    }
    for_own_tokens<Pair>(args.grad_erase_gate, block, 1, [&](int, int n, Pair& pair) {
      pair = Pair::of([&](int c) { return grad.at(c, n); });
    });
  }

 private:
  // A token past the end keeps a later one's gate, which meets a key of zeros.
  DEVICE void load(int block) {
    for_own_tokens<Pair>(args.erase_gate, block, 1,
                         [&](int, int n, Pair pair) { next_[n] = pair; });
  }

  Pair given_[4], next_[4];
};

}  // namespace kda::backward
