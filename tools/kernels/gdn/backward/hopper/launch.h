// Launches the backward pass on Hopper: three kernels, and a fourth if there are totals to take.
// A plan with no blocks for the windows wants only the initial state's gradient.
#pragma once

#include "delta/backward/scan_arguments.h"
#include "delta/backward/workspace.h"
#include "gdn/backward/hopper/parameters.h"
#include "gdn/hopper/scan.h"
#include "generated/gdn_backward_hopper_variant.h"

namespace gdn::backward {

constexpr cuda::Kernel kKernels[] = {
    {"gdn_backward_reverse", kThreads, kSharedBytes},
    {"gdn_backward_replay", kThreads, kSharedBytes},
    {"gdn_backward_windows", kWindowThreads, kSharedBytes},
    {"gdn_backward_totals", kTotalsThreads, 0},
};

static cuda::Program<4> program(kKernels);

static void attach(const void* cubin, size_t bytes) { program.attach(cubin, bytes); }

using Workspace = delta::backward::Workspace<Args, kWindow>;

// The replay has states of its own to hand over, which lie just before the space that they share.
inline int64_t replay_hand_over_bytes(const Args& args) {
  return (args.replay_shortest_part > 0 ? args.replay_blocks : 0) * kStateElements * sizeof(float);
}

// What the scans share.
inline gdn::Args scan_arguments(const Args& args) {
  gdn::Args scan = delta::backward::scan_arguments<gdn::Args>(args);
  scan.g = args.g, scan.gate_mode = args.gate_mode, scan.scale = args.scale;
  scan.rounds = 1 + (args.segment_chunks > 0), scan.fix_up_rows = 16;
  scan.team_heads = args.team_heads, scan.even_segments = args.device_chooses;
  scan.device_chooses = args.device_chooses, scan.bytes_per_us = args.bytes_per_us;
  return scan;
}

// From the initial state and v to U.
inline void describe_replay(Parameters& parameters, const Args& args, char* space,
                            Workspace& workspace) {
  gdn::Args scan =
      delta::backward::for_replay(scan_arguments(args), args, workspace.take_replay_rows(), space);
  const int64_t reverse_hand_overs = args.shortest_part > 0 ? args.blocks : 0;
  scan.blocks = args.replay_blocks, scan.shortest_part = args.replay_shortest_part;
  const int64_t words = (kStateWarps + 4) * scan.blocks + kSummarised;
  scan.workspace_bytes += replay_hand_over_bytes(args) + words * sizeof(uint64_t);
  describe_scan<ScanTraits<false>>(parameters, scan, variant::kDType);
  // It starts while the reverse scan still uses its flags, and its states to hand over.
  LaunchPlan& plan = parameters.problem.plan;
  plan.first_cut_state += reverse_hand_overs, plan.first_transition += reverse_hand_overs;
  uint64_t* flags = reinterpret_cast<uint64_t*>(workspace.take(words * sizeof(uint64_t)));
  plan.claims = flags + (plan.claims - plan.flags);
  plan.counters = flags + (plan.counters - plan.flags);
  plan.flags = flags;
  parameters.window_states = workspace.take_window_states();
}

// From the gradients of the final state and the output to those of the initial state and v.
inline void describe_reverse(Parameters& parameters, const Args& args, char* space,
                             Workspace& workspace) {
  const gdn::Args scan = delta::backward::for_reverse(scan_arguments(args), args,
                                                      workspace.take_reverse_rows(), space);
  describe_scan<ScanTraits<true>>(parameters, scan, variant::kDType);
  parameters.window_states = workspace.take_window_states();
}

inline void check_results(const Args& args) {
  delta::backward::check_results(args, variant::kDType);
  ffi::require(args.k_heads == std::min(args.q_heads, args.v_heads) &&
                   args.heads == std::max(args.q_heads, args.v_heads),
               "k must have the lesser of q's and v's head counts, and the output the greater");
  ffi::require(args.window_blocks >= 0 && args.window_blocks <= 1 << 16 && args.replay_blocks > 0 &&
                   args.replay_blocks <= args.blocks,
               "the plan's blocks are out of range");
}

static void launch(const Args& args, DLDevice device) {
  check_results(args);
  Workspace workspace(args);
  Parameters replay, reverse;
  const int64_t before = replay_hand_over_bytes(args);
  char* const space = workspace.take_scan_space(before + args.scan_bytes);
  describe_replay(replay, args, space, workspace);
  describe_reverse(reverse, args, space + before, workspace);
  WindowParameters windows{};
  windows.args = args, windows.gates = replay.problem.gates, windows.scale = args.scale;
  windows.grad_values_by_head = reverse.problem.args.output;
  windows.states = static_cast<char*>(replay.window_states);
  windows.grad_states = static_cast<char*>(reverse.window_states);
  windows.scratch =
      reinterpret_cast<GateScratch*>(workspace.take(args.window_blocks * sizeof(GateScratch)));
  windows.decay_sums = reinterpret_cast<DecaySums*>(
      workspace.take(args.window_blocks * args.heads * sizeof(DecaySums)));

  const cuda::Program<4>::Scope gpu(program, device);
  const auto scan = [&](KernelIndex kernel, Parameters& parameters) {
    const gdn::Args& own = parameters.problem.args;
    if (!has_work(own)) return;
    encode_activations(parameters);
    encode_swaps(parameters);
    // Blocks for cuts that the device cannot choose would only hold up the next kernel's.
    const bool is_whole = own.device_chooses && own.tokens <= own.segment_chunks * kChunk;
    const bool follows = kernel == kReplayKernel;
    const int64_t blocks = (is_whole ? 1 : own.rounds) * own.blocks + follows;
    gpu.launch(kernel, blocks, kSharedBytes, parameters, follows, true);
  };
  scan(kReverseKernel, reverse);
  if (args.window_blocks == 0) return;
  scan(kReplayKernel, replay);
  if (args.tokens > 0) {
    windows.maps[kQueries] = reverse.q, windows.maps[kKeys] = reverse.k;
    windows.maps[kGradOutput] = reverse.v, windows.maps[kGradValues] = reverse.output;
    windows.maps[kUpdates] = replay.output;
  }
  gpu.launch(kWindowsKernel, args.window_blocks, windows, args.tokens > 0);  // after the replay
  if (args.v_heads < args.heads) {
    gpu.launch(kTotalsKernel, 8 * args.window_blocks, windows, true);
  } else if (args.grad_a_log.present || args.grad_dt_bias.present) {
    gpu.launch(kTotalsKernel, (32 * args.heads - 1) / kTotalsThreads + 1, windows, true);
  }
}

}  // namespace gdn::backward
