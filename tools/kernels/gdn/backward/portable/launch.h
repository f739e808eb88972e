// Launches the backward pass of GDN prefill by mma.sync.
#pragma once

#include "delta/backward/launch.h"
#include "gdn/prefill/portable/problem.h"

namespace gdn::backward {

namespace passes = delta::backward;

constexpr cuda::Kernel kKernels[] = {
    {"gdn_portable_reverse", kPortableThreads, 227 * 1024},
    {"gdn_portable_replay", kPortableThreads, 227 * 1024},
    {"gdn_portable_windows", passes::kWindowThreads, 227 * 1024},
    {"gdn_portable_fix_ups", kSliceThreads, kSliceBytes},
    {"gdn_portable_list", 32, 0},
    {"gdn_portable_totals", column_sums::kThreads, sizeof(column_sums::Storage)},
};

static cuda::Program<passes::kKernelCount> program(kKernels);

static void attach(const void* cubin, size_t bytes) { program.attach(cubin, bytes); }

struct Rule {
  using Forward = Problem;
  static constexpr DType kDType = gdn::variant::kDType;

  static int biases(const Args&) { return 1; }
  static uint32_t shared_bytes(const Problem& problem) { return problem.layout.end; }
  static void map_tensors(Problem&) {}

  static Problem describe(gdn::Args scan, const Args& args, passes::KernelIndex) {
    scan.g = args.g, scan.gate_mode = args.gate_mode;
    scan.team_heads = 1, scan.shared_bytes = args.shared_bytes;
    return checked_problem(scan);
  }
};

static void launch(const Args& args, DLDevice device) {
  passes::launch_passes<Rule>(program, args, device);
}

}  // namespace gdn::backward
