// The windows' kernel's part for one gate in a head: see delta/backward/windows/block.cuh.
#pragma once

#include "delta/backward/windows/block.cuh"
#include "gdn/gates.cuh"
#include "generated/gdn_backward_portable_args.h"

namespace gdn::backward {

namespace windows = delta::backward;

template <class Element>
class SingleGate : windows::StepView<Args> {
  static constexpr int kBlock = windows::kBlock;
  using Rows = windows::Rows<Element, Args>;
  using Tokens = windows::Tokens<Element, false>;

 public:
  static constexpr bool kChannels = false;

  DEVICE explicit SingleGate(const Rows& rows)
      : StepView(rows), bits_(rows.gate_bits(args.g)), exists_(rows.has_token() && args.g.present) {
    if (is_raw()) decay_ = load_head_decay(args, step.head);
  }

  DEVICE void begin() const {
    const float g = ::decode(bits_, args.g.dtype);
    const float log = is_raw() ? log2_of_raw_gate(g, decay_) : g * kLog2E;
    const bool linear = args.gate_mode == kLinearGate;
    const float alpha = !exists_ ? 1.0f : linear ? g : ptx::exp2(log);
    // A closed gate's other factors may be infinite.
    const bool counts = exists_ && alpha != 0;
    const float slope = is_raw() ? decay_.rate * sigmoid(g + decay_.bias) : 1.0f;
    if (step.lane() % 4 > 0) return;
    const uint32_t token = Rows{*this}.own_token();
    factors.alpha[token] = alpha;
    factors.gate_slope[token] = linear ? 1.0f : counts ? alpha * slope : 0.0f;
    factors.rate_slope[token] = counts ? alpha * log * (1 / kLog2E) : 0.0f;
  }

  DEVICE void weigh(const windows::PanelPiece&, float (&)[8]) const {}
  DEVICE void load(Tokens&) const {}

  DEVICE void decode(Tokens& tokens) const {
#pragma unroll
    for (int t = 0; t < kBlock; ++t) tokens.gates[0][t] = of_own_token(factors.alpha, t);
  }

  // Sums over the warp's channels. In each round a lane keeps half of its tokens.
  DEVICE void store(Tokens&, windows::Sums& grad) const {
    const uint32_t lane = step.lane();
    float sums[kBlock];
    for (int t = 0; t < kBlock; ++t) sums[t] = grad.at(0, t) + grad.at(1, t);
#pragma unroll
    for (int round = 0; round < 3; ++round) {
      const int kept = 8 >> round;
      const bool later = lane & 2 * kept;
#pragma unroll
      for (int t = 0; t < 8; ++t) {
        if (t >= kept) continue;
        const float given = later ? sums[t] : sums[kept + t];
        sums[t] = (later ? sums[kept + t] : sums[t]) + ptx::shuffle_xor(given, 2 * kept);
      }
    }
    auto& part =
        reinterpret_cast<ptx::Float2*>(shared.parts[step.thread() / 32])[lane % 4 * 8 + lane / 4];
    const ptx::Float2 before = step.first_channel > 0 ? part : ptx::Float2{};
    part = {before.x + sums[0], before.y + sums[1]};
  }

  DEVICE void finish() const {
    const Tensor<2>& grad = args.grad_g;
    if (!grad.present || warp_index() > 0) return;
    float of_rate = 0, of_bias = 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int token = 32 * half + step.lane();
      float sum = 0;
#pragma unroll
      for (int warp = 0; warp < windows::kWindowWarps; ++warp) {
        if (16 * warp < args.key_dim) sum += problem.scale * shared.parts[warp][token];
      }
      if (token >= step.length) continue;
      const float own = sum * factors.gate_slope[token];
      of_bias += own, of_rate += sum * factors.rate_slope[token];
      store_float(grad.data, (step.token + token) * grad.stride[0] + step.head * grad.stride[1],
                  grad.dtype, own);
    }
    if (!is_raw()) return;
    of_rate = sum_over_lanes(of_rate), of_bias = sum_over_lanes(of_bias);
    if (step.lane() == 0) decay_sum(-1) = of_rate, decay_sum(0) = of_bias;
  }

 private:
  DEVICE bool is_raw() const { return args.gate_mode == kRawGate; }

  uint32_t bits_;
  bool exists_;
  HeadDecay decay_ = {};
};

}  // namespace gdn::backward
