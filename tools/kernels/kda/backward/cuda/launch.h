// Launches the backward pass of KDA and GDN-2.
#pragma once

#include "delta/backward/launch.h"
#include "kda/prefill/problem.h"

namespace kda::backward {

namespace passes = delta::backward;

constexpr cuda::Kernel kKernels[] = {
    {"kda_backward_reverse", 32 * kWarps, kMostSharedBytes},
    {"kda_backward_replay", 32 * kWarps, kMostSharedBytes},
    {"kda_backward_windows", passes::kWindowThreads, kMostSharedBytes},
    {"kda_backward_fix_up", kFixUpThreads, kFixUpBytes},
    {"kda_backward_list", 32, 0},
    {"kda_backward_totals", column_sums::kThreads, sizeof(column_sums::Storage)},
};

static cuda::Program<passes::kKernelCount> program(kKernels);

static void attach(const void* cubin, size_t bytes) { program.attach(cubin, bytes); }

struct Rule {
  using Forward = Problem;
  static constexpr DType kDType = kda::variant::kDType;

  static int biases(const Args& args) { return args.key_dim; }
  static uint32_t shared_bytes(const Problem& problem) { return problem.slots_end; }

  static Problem describe(kda::Args scan, const Args& args, passes::KernelIndex kernel) {
    scan.log_gate = args.log_gate, scan.erase_gate = args.erase_gate;
    if (kernel == passes::kReplay) scan.write_gate = args.write_gate;
    scan.raw_gates = args.raw_gates, scan.lower_bound = args.lower_bound;
    scan.hopper = args.hopper, scan.preparers = args.preparers, scan.slots = args.slots;
    return checked_problem(scan);
  }

  static void map_tensors(Problem& problem) {
    if (problem.args.hopper) encode_maps(problem);
  }
};

static void launch(const Args& args, DLDevice device) {
  const auto alike = [](const Tensor<3>& gate, const Tensor<3>& grad) {
    return gate.present == grad.present && gate.dtype == grad.dtype;
  };
  ffi::require(alike(args.log_gate, args.grad_log_gate) &&
                   alike(args.erase_gate, args.grad_erase_gate) &&
                   alike(args.write_gate, args.grad_write_gate),
               "each gate needs a gradient in its own dtype");
  passes::launch_passes<Rule>(program, args, device);
}

}  // namespace kda::backward
