// Generated from tools/kernels/kda/backward/cuda/gates.cuh. Do not edit.
// The windows' kernel's part for per-channel gates: see delta/backward/windows/block.cuh.
#pragma once

#include "delta/backward/windows/block.cuh"
#include "generated/kda_backward_cuda_args.h"
#include "kda/gates.cuh"

namespace kda::backward {

namespace windows = delta::backward;

template <class Element>
class ChannelGates : windows::StepView<Args> {
  static constexpr int kBlock = windows::kBlock;
  using Numbers = float[2][kBlock];
  using Tokens = windows::Tokens<Element, true>;
  using Eight = Piece<Element>;

 public:
  static constexpr bool kChannels = true;

  DEVICE explicit ChannelGates(const windows::StepView<Args>& view) : StepView(view) {}

  DEVICE void begin() const {}

  DEVICE void weigh(const windows::PanelPiece& piece, float (&grad)[8]) const {
    if (!args.write_gate.present) return;
    const Eight w = Eight::load(piece.in(args.write_gate, step, step.head));
    const Eight v = Eight::load(piece.in(args.v, step, step.head_of(problem.v_sharers)));
    const Eight grad_w = Eight::of([&](int i) { return grad[i] * v[i]; });
    grad_w.store(piece.in(args.grad_write_gate, step, step.head));
    for (int i = 0; i < 8; ++i) grad[i] *= w[i];
  }

  DEVICE void load(Tokens& tokens) {
    load_gates(tokens.gates);
    load_erase_gates(tokens);
  }

  DEVICE void load_erase_gates(Tokens& tokens) const {
    for (uint32_t& pair : tokens.erase_gates) pair = ptx::pack<Element>(1, 1);
    if (!args.erase_gate.present) return;
    for_own_tokens<uint32_t>(args.erase_gate, step.head,
                             [&](int t, uint32_t pair) { tokens.erase_gates[t] = pair; });
  }

  DEVICE void decode(Tokens& tokens) const {
    const GateForm form(args, a_log_);
    widen(tokens.gates);
    const int left = step.length - kBlock * own_block();
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      form.to_logs(tokens.gates[c], {bias(c)});
#pragma unroll
      for (int t = 0; t < kBlock; ++t) {
        tokens.gates[c][t] = t < left ? ptx::exp2(tokens.gates[c][t] * form.unit) : 1.0f;
      }
    }
    decode_erase_gates(tokens);
  }

  DEVICE void decode_erase_gates(Tokens& tokens) const {
    if (args.erase_gate.present && args.beta_is_logit) {
      for (uint32_t& pair : tokens.erase_gates) {
        pair = ptx::pack<Element>(sigmoid(Tokens::of_channel(pair, 0)),
                                  sigmoid(Tokens::of_channel(pair, 1)));
      }
    }
  }

  // `grad` is by the logarithms, and becomes that by what the caller gave.
  DEVICE void store(Tokens& tokens, windows::Sums& grad) {
    if (args.erase_gate.present) store_erase_gates(tokens.erase_gates);
    if (!args.log_gate.present) return;
#pragma unroll
    for (int i = 0; i < 2 * kBlock; ++i) grad.at(i % 2, i / 2) *= problem.scale;
    if (args.raw_gates) by_raw_gates(grad);
    if (args.log_gate.dtype == DType::kFloat32) store_gates<float>(grad);
    else if (args.log_gate.dtype == DType::kFloat16) store_gates<ptx::Fp16>(grad);
    else store_gates<ptx::Bf16>(grad);
  }

  DEVICE void finish() const {
    if (!args.raw_gates || ptx::thread_index() > 0) return;
    float sum = 0;
#pragma unroll 1
    for (int warp = 0; 16 * warp < args.key_dim; ++warp) sum += shared.parts[warp][0];
    decay_sum(-1) = sum;
  }

 private:
  DEVICE float bias(int c) const {
    return ::decode(biases_[c],
                    static_cast<DType>(step.afresh(static_cast<uint32_t>(args.dt_bias.dtype))));
  }

  // A pair of 16 bits arrives in the first channel's number.
  DEVICE void load_gates(Numbers& gates) {
    for (int i = 0; i < 2 * kBlock; ++i) gates[i % 2][i / 2] = 0;
    a_log_ = fetch_a_log(args, step.head);
    fetch_biases(biases_, args.dt_bias, step.head, [&](int c) { return own_channel() + c; });
    if (!args.log_gate.present) return;
    if (args.log_gate.dtype == DType::kFloat32) {
      for_own_tokens<ptx::Float2>(args.log_gate, step.head, [&](int t, ptx::Float2 pair) {
        gates[0][t] = pair.x, gates[1][t] = pair.y;
      });
    } else {
      for_own_tokens<uint32_t>(args.log_gate, step.head,
                               [&](int t, uint32_t pair) { gates[0][t] = ptx::from_bits(pair); });
    }
  }

  DEVICE void widen(Numbers& gates) const {
    if (args.log_gate.dtype == DType::kFloat16) widen_from<ptx::Fp16>(gates);
    else if (args.log_gate.dtype == DType::kBFloat16) widen_from<ptx::Bf16>(gates);
  }

  template <class Format>
  DEVICE static void widen_from(Numbers& gates) {
#pragma unroll
    for (int t = 0; t < kBlock; ++t) {
      const ptx::Float2 pair = ptx::unpack<Format>(ptx::to_bits(gates[0][t]));
      gates[0][t] = pair.x, gates[1][t] = pair.y;
    }
  }

  template <class Format>
  DEVICE void store_gates(windows::Sums& grad) const {
    using Pair = Piece<Format, 2 * sizeof(Format)>;
    for_own_tokens<Pair>(args.grad_log_gate, step.head, [&](int t, Pair& pair) {
      pair = Pair::of([&](int c) { return grad.at(c, t); });
    });
  }

  DEVICE void store_erase_gates(uint32_t (&grad)[kBlock]) const {
    using Pair = Piece<Element, 4>;
    if (args.beta_is_logit) {
      Pair logits[kBlock];
      load_own(logits, args.erase_gate, step.head);
#pragma unroll
      for (int t = 0; t < kBlock; ++t) {
        grad[t] = Pair::of([&](int c) {
                    return Tokens::of_channel(grad[t], c) * sigmoid(logits[t][c]) *
                           sigmoid(-logits[t][c]);
                  }).words[0];
      }
    }
    for_own_tokens<uint32_t>(args.grad_erase_gate, step.head,
                             [&](int t, uint32_t& pair) { pair = grad[t]; });
  }

  // From the gradients by the logarithms. It also sums those of the biases and of A_log.
  DEVICE void by_raw_gates(windows::Sums& grad) {
    Numbers gates;
    load_gates(gates);
    widen(gates);
    const GateForm form(args, a_log_);
    const int left = step.length - kBlock * own_block();
    float of_rate = 0;
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      float of_bias = 0, logs[kBlock];
      for (int t = 0; t < kBlock; ++t) logs[t] = gates[c][t];
      form.to_logs(logs, {bias(c)});
#pragma unroll
      for (int t = 0; t < kBlock; ++t) {
        const GateForm::Slopes slopes = form.slopes(gates[c][t], bias(c), logs[t]);
        float& own = grad.at(c, t);
        const bool counts = t < left && own != 0;  // A closed gate's slopes may be infinite.
        of_rate += counts ? own * slopes.by_a_log : 0.0f;
        of_bias += own = counts ? own * slopes.by_gate : 0.0f;
      }
      of_bias = sum_over_lanes<4>(of_bias);
      if (own_block() == 0) decay_sum(own_channel() + c) = of_bias;
    }
    of_rate = sum_over_lanes(of_rate);
    if (step.lane() == 0) shared.parts[step.thread() / 32][0] = of_rate;
  }

  uint32_t a_log_ = 0, biases_[2] = {};
};

DEVICE void zero_gate_rows(const Args& args, uint32_t row) {
  const auto zero = [&](Tensor<3> gates, int columns) {
    const int halves = element_bytes(gates.dtype) / 2;
    for (int64_t& stride : gates.stride) stride *= halves;
    if (gates.present) delta::zero_row(gates, row, args.heads, halves * columns, lane_index(), 32);
  };
  zero(args.grad_log_gate, args.key_dim);
  zero(args.grad_erase_gate, args.key_dim);
  zero(args.grad_write_gate, args.value_dim);
}

}  // namespace kda::backward
