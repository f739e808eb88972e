// Generated from tools/kernels/kda/backward/cpu/launch.h. Do not edit.
// The backward pass with per-channel gates on the CPU: its gates, and its launcher.
#pragma once

#include "delta/backward/cpu/launch.h"
#include "generated/kda_backward_cpu_args.h"
#include "kda/backward/cpu/chunk.h"
#include "kda/checks.h"
#include "kda/cpu/gates.h"

namespace kda::backward {

struct ChunkGates {
  static int biases(const Args& args) { return args.key_dim; }
  static Row grad_biases(const Args& args, int64_t head) {
    return row_of(args.grad_dt_bias, {head, 0}, args.key_dim);
  }

  static void zero_gradients(const Args& args, int64_t begin, int64_t end) {
    const auto zero = [&](const Tensor<3>& gates, int64_t size) {
      if (gates.present) zero_rows(gates, begin, end, args.heads, size);
    };
    zero(args.grad_log_gate, args.key_dim);
    zero(args.grad_erase_gate, args.key_dim);
    zero(args.grad_write_gate, args.value_dim);
  }

  static void load(Chunk& x, const Args& args, const Place& at) {
    const auto load_or_ones = [&](Matrix& rows, const Tensor<3>& gates, int size) {
      if (gates.present) at.load(rows, gates, at.head, size);
      const int given = gates.present ? at.count * rows.vectors() : 0;
      std::fill(rows[0] + given, rows[0] + rows.size(), Floats{} + 1);
      return given;
    };
    if (load_or_ones(x.alpha.rows, args.log_gate, args.key_dim)) {
      const kda::cpu::Decays decays(args, at.head);
      for (int i = 0; i < at.count; ++i) decays.from_gates(x.alpha.rows[i]);
    }
    load_or_ones(x.write.rows, args.write_gate, args.value_dim);
    const int erase_gates = load_or_ones(x.erase.rows, args.erase_gate, args.key_dim);
    std::fill_n(x.beta, kChunk / kLanes, Floats{} + 1);
    if (args.beta.present) at.gates(args.beta).load(x.beta);
    if (!args.beta_is_logit) return;
    squash(x.erase.rows[0], erase_gates);
    if (args.beta.present) squash(x.beta, kChunk / kLanes);
  }

  // Turns the gradients of the gates into those of what the caller gave.
  static void store_gradients(Chunk& x, const Args& args, const Place& at, double* sums) {
    const auto store = [&](Row given, Row target, Floats* grad, bool is_logit) {
      if (is_logit) by_logits(grad, given);
      target.store(grad);
    };
    if (args.grad_beta.present && args.beta.present) {
      store(at.gates(args.beta), at.gates(args.grad_beta), x.grad_beta, args.beta_is_logit);
    }
    const kda::cpu::Decays decays(args, at.head);
    for (int i = 0; i < at.count; ++i) {
      const auto row = [&](const Tensor<3>& gates, int size) {
        return row_of(gates, {at.first + i, at.head, 0}, size);
      };
      if (args.grad_write_gate.present)
        row(args.grad_write_gate, args.value_dim).store(x.write.grad[i]);
      if (args.grad_erase_gate.present && args.erase_gate.present) {
        store(row(args.erase_gate, args.key_dim), row(args.grad_erase_gate, args.key_dim),
              x.erase.grad[i], args.beta_is_logit);
      }
      if (!args.grad_log_gate.present || !args.log_gate.present) continue;
      Floats* const grad = x.alpha.grad[i];
      for (int n = 0; n < vectors_for(args.key_dim); ++n) grad[n] *= x.alpha.rows[i][n];
      if (args.raw_gates) by_raw_gates(grad, row(args.log_gate, args.key_dim), decays, sums);
      row(args.grad_log_gate, args.key_dim).store(grad);
    }
  }

 private:
  static void squash(Floats* logits, int vectors) {
    for (int n = 0; n < vectors; ++n) logits[n] = ::cpu::sigmoid(logits[n]);
  }

  // 1 - sigmoid would cancel.
  static void by_logits(Floats* grad, const Row& given) {
    KeyVector logits;
    given.load(logits);
    for (int n = 0; n < vectors_for(given.count); ++n) {
      grad[n] *= ::cpu::sigmoid(logits[n]) * ::cpu::sigmoid(-logits[n]);
    }
  }

  static void by_raw_gates(Floats* grad, const Row& given, const kda::cpu::Decays& decays,
                           double* sums) {
    KeyVector gates;
    given.load(gates);
    Floats of_rate = {};
    for (int n = 0; n < vectors_for(given.count); ++n) {
      const auto [by_gate, by_a_log] = decays.slopes(gates, n);
      // A closed gate's slopes may be infinite.
      of_rate += grad[n] == 0 ? Floats{} : grad[n] * by_a_log;
      grad[n] = grad[n] == 0 ? Floats{} : grad[n] * by_gate;
    }
    sums[0] += sum_lanes(of_rate);
    for (int channel = 0; channel < given.count; ++channel)
      sums[1 + channel] += scalars(grad)[channel];
  }
};

inline void launch(const Args& args, DLDevice) {
  check_gates(args);
  run_backward<Rule, ChunkGates>(args);
}

}  // namespace kda::backward
