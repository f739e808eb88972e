// The windows' kernel's part for per-channel gates: see delta/backward/windows/block.cuh.
#pragma once

#include "delta/backward/windows/block.cuh"
#include "kda/backward/cuda/centred.cuh"
#include "kda/backward/cuda/halved.cuh"
#include "kda/gates.cuh"

namespace kda::backward {

class ChannelGates : View {
  using Eight = Piece<Element>;
  using Patches = Patch[kBlocks];

 public:
  struct Early {
    DEVICE void start(const View&) const {}
  };

  DEVICE ChannelGates(const View& view, Early) : View(view), erase_gates_(view) {}

  DEVICE auto weights(int panel) {
    Eight gates[2] = {}, values[2] = {};
    const auto load = [&](Eight(&halves)[2], const Tensor<3>& tensor, int head) {
      const char* const row = own_row(tensor, head) + 128 * panel;
      for (int i = 0; i < 2; ++i) halves[i] = Eight::load(row + 64 * i);
    };
    if (has_row()) load(values, args.v, step.head_of(problem.v_sharers));
    if (has_row() && args.write_gate.present) load(gates, args.write_gate, step.head);
    return [=](int half, windows::EightSums& grad) {
      if (!args.write_gate.present) return beta_.add(*this, panel, half, values[half]);
      const Eight by_gate = Eight::of([&](int i) { return grad[i] * values[half][i]; });
      by_gate.store(own_row(args.grad_write_gate, step.head) + 128 * panel + 64 * half);
      for (int i = 0; i < 8; ++i) grad[i] *= gates[half][i];
    };
  }

  DEVICE void load() {
    load_gates(logs_.own);
    erase_gates_.start();
  }

  DEVICE void share(const windows::PairRow& pairs, float key_factor) {
#pragma unroll
    for (int column = 0; column < kBlocks; ++column) {
      if (pairs.has(column)) pairs.store<Element>(shared, column, pairs.blocks[column]);
    }
    beta_.share(*this, scratch<Scratch>().beta);
    const bool is_last = static_cast<int>(row_token()) + 1 == step.window.length;
    if (quarter() > 0) return;
    windows::of_token(scratch<Scratch>().sources, row_token()) = is_last ? 0.0f : key_factor;
  }

  DEVICE void take_beta(float dot, float beta, float factor) const {
    BetaGradient::choose(*this, scratch<Scratch>().beta, dot, beta, factor);
  }

  DEVICE void follow(windows::Gradients& sums, const windows::PairRow&) {
    if (!has_channels()) return;
    decode_gates();
    const windows::PerToken& sources = scratch<Scratch>().sources;
    // fp16 has no range for a centred block.
    if (logs_.add_up() && is_bf16(Element{})) {
      follow_paths<Centred>(*this, sums, logs_, erase_gates_, sources);
    } else {
      follow_paths<Halved>(*this, sums, logs_, erase_gates_, sources);
    }
    if (!args.log_gate.present) return;
    if (args.raw_gates) by_raw_gates(logs_.own);
    if (args.log_gate.dtype == DType::kFloat32) store_gates<float>();
    else if (args.log_gate.dtype == DType::kFloat16) store_gates<ptx::Fp16>();
    else store_gates<ptx::Bf16>();
  }

  DEVICE void finish() const {
    if (args.grad_beta.present && static_cast<int>(thread) < step.window.length) {
      store_grad_beta(thread, BetaGradient::of_token(scratch<Scratch>().beta, thread));
    }
    if (!args.raw_gates || thread > 0) return;
    float sum = 0;
    for (int warp = 0; 16 * warp < kda::variant::kKeyDim; ++warp)
      sum += scratch<Scratch>().of_rate[warp];
    decay_sum(-1) = sum;
  }

 private:
  DEVICE float bias(int c) const { return ::decode(biases_[c], args.dt_bias.dtype); }

  // A pair of 16 bits arrives in the first channel's number.
  DEVICE void load_gates(Patches& gates) {
    for (Patch& patch : gates) patch = {};
    a_log_ = biases_[0] = biases_[1] = 0;
    if (!args.log_gate.present || !has_channels()) return;
    if (args.raw_gates) {
      a_log_ = fetch_a_log(args, step.head);
      fetch_biases(biases_, args.dt_bias, step.head, [&](int c) { return own_channel() + c; });
    }
    if (args.log_gate.dtype == DType::kFloat32) {
      for_own_tokens<ptx::Float2>(args.log_gate, 0, kBlocks,
                                  [&](int block, int n, ptx::Float2 pair) {
                                    gates[block].at(0, n) = pair.x, gates[block].at(1, n) = pair.y;
                                  });
    } else {
      for_own_tokens<uint32_t>(args.log_gate, 0, kBlocks, [&](int block, int n, uint32_t pair) {
        gates[block].at(0, n) = ptx::from_bits(pair);
      });
    }
  }

  DEVICE void widen(Patches& gates) const {
    if (args.log_gate.dtype == DType::kFloat16) widen_from<ptx::Fp16>(gates);
    else if (args.log_gate.dtype == DType::kBFloat16) widen_from<ptx::Bf16>(gates);
  }

  template <class Format>
  DEVICE static void widen_from(Patches& gates) {
#pragma unroll
    for (Patch& patch : gates) {
      patch = Patch::of(
          [&](int c, int n) { return Piece<Format, 4>{ptx::to_bits(patch.at(0, n))}[c]; });
    }
  }

  DEVICE void decode_gates() {
    const GateForm form(args, a_log_);
    widen(logs_.own);
    if (args.raw_gates) {
      float logs[8 * kBlocks];
#pragma unroll
      for (int i = 0; i < 8 * kBlocks; ++i) logs[i] = logs_.own[i / 8].at(i % 2, i / 2 % 4);
      form.to_logs(logs, {bias(0), bias(1)});
#pragma unroll
      for (int i = 0; i < 8 * kBlocks; ++i) {
        logs_.own[i / 8].at(i % 2, i / 2 % 4) =
            has_token(i / 8, i / 2 % 4) ? logs[i] * form.unit : 0.0f;
      }
    } else {
#pragma unroll
      for (Patch& patch : logs_.own) {
        for (float& log : patch.all) log *= kLog2E;
      }
    }
  }

  template <class Format>
  DEVICE void store_gates() const {
    using Two = Piece<Format, 2 * sizeof(Format)>;
    for_own_tokens<Two>(args.grad_log_gate, 0, kBlocks, [&](int block, int n, Two& pair) {
      pair = Two::of([&](int c) { return logs_.own[block].at(c, n); });
    });
  }

  // From the gradients by the logarithms. It also sums those of the biases and of A_log.
  DEVICE void by_raw_gates(Patches& grad) {
    Patches gates;
    load_gates(gates);
    widen(gates);
    const GateForm form(args, a_log_);
    float of_rate = 0, of_biases[2] = {};
    const float biases[] = {bias(0), bias(1)};
#pragma unroll 1
    for (int block = 0; block < kBlocks; ++block) {
      const auto apply = [&](auto slopes_of) {
        return Patch::of([&](int c, int n) {
          const GateForm::Slopes slopes = slopes_of(gates[0].at(c, n), biases[c]);
          float own = grad[0].at(c, n);
          // A closed gate's slopes may be infinite.
          if (has_token(block, n) && own != 0) {
            of_rate += own * slopes.by_a_log, of_biases[c] += own *= slopes.by_gate;
          }
          return own;
        });
      };
      const Patch done = form.is_softplus()
                             ? apply([&](float g, float b) { return form.slopes<true>(g, b); })
                             : apply([&](float g, float b) { return form.slopes<false>(g, b); });
      for (int i = 1; i < kBlocks; ++i) gates[i - 1] = gates[i], grad[i - 1] = grad[i];
      grad[kBlocks - 1] = done;
    }
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      const float sum = sum_over_lanes<4>(of_biases[c]);
      if (quarter() == 0) decay_sum(own_channel() + c) = sum;
    }
    of_rate = sum_over_lanes(of_rate);
    if (lane() == 0) scratch<Scratch>().of_rate[warp] = of_rate;
  }

  Logs logs_;
  BetaGradient beta_;
  EraseGates erase_gates_;
  uint32_t a_log_, biases_[2];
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
