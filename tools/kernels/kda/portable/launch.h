// Launches the prefill for per-channel gates: one kernel, or three with cuts.
#pragma once

#include "delta/checks.h"
#include "host/launch.h"
#include "kda/checks.h"
#include "kda/portable/parameters.h"

namespace kda {

enum KernelIndex { kSteps, kFixUp };

constexpr cuda::Kernel kKernels[] = {
    {"kda_steps", 32 * kWarps, 227 * 1024},
    {"kda_fix_up", kFixUpThreads, kFixUpBytes},
};

static cuda::Program<2> program(kKernels);

static void attach(const void* cubin, size_t bytes) { program.attach(cubin, bytes); }

inline Problem checked_problem(const Args& args) {
  using ffi::require;
  delta::check_problem<Traits>(args, variant::kDType);
  check_gates(args);
  for (const Tensor<3>* gate : {&args.erase_gate, &args.write_gate}) {
    require(!gate->present || gate->dtype == variant::kDType, "the erase and write gates must be ",
            variant::kDType);
  }
  require(args.key_dim == kKeyDim, "this variant's K is ", kKeyDim, ", got ", args.key_dim);
  require(args.split_values >= 0 && args.split_values <= 4 && args.value_dim > 0 &&
              args.value_dim % (16 << args.split_values) == 0 &&
              args.value_dim >> args.split_values <= 16 * kMostStateWarps,
          "the plan must give a block 16 to 128 rows of the state, in sixteens");
  require(args.segment_chunks == 0 || (args.value_dim >= kKeyDim && args.rounds == 3),
          "cuts take three rounds, and V must have room for the K rows of M");
  require(args.fix_up_crews > 0 && args.fix_up_crews * args.heads <= 1 << 24,
          "the plan's fix-up groups are out of range");
  const int warps = args.value_dim / 16, state_warps = warps >> args.split_values;
  require(args.preparers > 0 && args.preparers < kWarps - state_warps &&
              args.slots >= args.preparers && args.slots <= kMostSlots,
          "the plan's preparers and slots do not fit a block");

  Problem problem{args, delta::view_gate(args.beta, args)};
  problem.plan = scheduler::checked_plan<Traits>(args, {kKeyDim, 16 * warps * kKeyDim, warps});
  problem.state_warps = state_warps;
  problem.preparers = args.preparers;
  problem.slots = args.slots;
  const int value_blocks = state_warps * (args.write_gate.present ? 2 : 1);
  problem.slot_bytes = (kValuePanels + (value_blocks + 3) / 4) * kPanelBytes;
  problem.slots_begin = kHeaderBytes + problem.preparers * kScratchBytes;
  problem.slots_end = problem.slots_begin + problem.slots * problem.slot_bytes;
  require(problem.slots_end <= kKernels[kSteps].shared_bytes,
          "the plan needs too much shared memory");
  return problem;
}

static void launch(const Args& args, DLDevice device) {
  Problem problem = checked_problem(args);
  if (!delta::has_work(args)) return;
  const cuda::Program<2>::Scope gpu(program, device);
  const bool cuts = args.segment_chunks > 0;
  if (cuts) {
    problem.plan.summarising_blocks = args.blocks;
    gpu.launch(kSteps, args.blocks, problem.slots_end, problem, false);
    const int64_t slices = args.fix_up_crews * args.heads * (args.value_dim / 16);
    gpu.launch(kFixUp, slices, problem, args.overlap_launches);
    problem.plan.summarising_blocks = 0;
  }
  gpu.launch(kSteps, args.blocks, problem.slots_end, problem, cuts && args.overlap_launches);
}

}  // namespace kda
