// Generated from tools/kernels/gdn/backward/cpu/launch.h. Do not edit.
// The backward pass of GDN prefill on the CPU: its gates, and its launcher.
#pragma once

#include "delta/backward/cpu/launch.h"
#include "gdn/backward/cpu/chunk.h"
#include "gdn/cpu/gates.h"
#include "generated/gdn_backward_cpu_args.h"

namespace gdn::backward {

struct ChunkGates {
  static int biases(const Args&) { return 1; }
  static Row grad_biases(const Args& args, int64_t head) {
    return row_of(args.grad_dt_bias, {head}, 1);
  }

  static void zero_gradients(const Args& args, int64_t begin, int64_t end) {
    zero_gates(args.grad_g, begin, end, args.heads);
  }

  static gdn::cpu::Gates<Args> read(const Args& args, const Place& at) {
    gdn::cpu::Gates gates(args, at.head);
    gates.load(at.first, at.count);
    return gates;
  }

  static void load(Chunk& chunk, const Args& args, const Place& at) {
    const auto given = read(args, at);
    for (int i = 0; i < kChunk; ++i) {
      chunk.alpha[i] = i < at.count ? given.alpha(i) : 1;
      chunk.beta[i] = i < at.count ? given.beta(i) : 0;
    }
  }

  // Turns the gradients of alpha and beta into those of what the caller gave.
  static void store_gradients(Chunk& chunk, const Args& args, const Place& at, double* sums) {
    const auto given = read(args, at);
    if (args.g.present && args.grad_g.present) {
      float* grad = scalars(chunk.grad_alpha);
      for (int i = 0; i < at.count && args.gate_mode != kLinearGate; ++i) {
        const bool erases = chunk.alpha[i] == 0;  // Its other factors may be infinite.
        const float grad_log = chunk.alpha[i] * grad[i];
        grad[i] = erases ? 0 : grad_log * given.log_alpha_slope(i);
        if (sums) sums[0] += erases ? 0 : grad_log * given.log_alpha(i), sums[1] += grad[i];
      }
      at.gates(args.grad_g).store(chunk.grad_alpha);
    }
    if (args.beta.present && args.grad_beta.present) {
      for (int i = 0; i < at.count; ++i) scalars(chunk.grad_beta)[i] *= given.beta_slope(i);
      at.gates(args.grad_beta).store(chunk.grad_beta);
    }
  }
};

inline void launch(const Args& args, DLDevice) {
  gdn::cpu::check_gates(args);
  run_backward<Rule, ChunkGates>(args);
}

}  // namespace gdn::backward
