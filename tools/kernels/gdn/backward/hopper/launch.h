// Launches the backward pass on Hopper: three kernels, and a fourth if there are totals to take.
#pragma once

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
inline int64_t replay_hand_overs(const Args& args) {
  return args.replay_shortest_part > 0 ? args.replay_blocks : 0;
}

// What the scans share.
inline gdn::Args scan_arguments(const Args& args, Workspace& workspace) {
  gdn::Args scan{};
  scan.q = args.q, scan.k = args.k, scan.g = args.g, scan.beta = args.beta;
  scan.a_log = args.a_log, scan.dt_bias = args.dt_bias, scan.cu_seqlens = args.cu_seqlens;
  scan.tokens = args.tokens, scan.offsets = args.offsets, scan.sequences = args.sequences;
  scan.q_heads = args.q_heads, scan.k_heads = args.k_heads, scan.heads = args.heads;
  scan.key_dim = args.key_dim, scan.value_dim = args.value_dim;
  scan.scale = args.scale, scan.gate_mode = args.gate_mode;
  scan.beta_is_logit = args.beta_is_logit, scan.l2norm = args.l2norm;

  const int64_t before = replay_hand_overs(args) * kStateElements * sizeof(float);
  char* const space = workspace.take_scan_space(before + args.scan_bytes);
  scan.workspace = {space + before, {1}, DType::kUInt8, true};
  scan.workspace_bytes = args.scan_bytes;
  scan.rounds = 1 + (args.segment_chunks > 0), scan.fix_up_rows = 16;
  scan.blocks = args.blocks, scan.team_heads = args.team_heads;
  scan.segment_chunks = args.segment_chunks, scan.even_segments = args.device_chooses;
  scan.shortest_part = args.shortest_part, scan.job_cost = args.job_cost;
  scan.output_cost = args.output_cost, scan.summary_cost = args.summary_cost;
  scan.device_chooses = args.device_chooses, scan.bytes_per_us = args.bytes_per_us;
  return scan;
}

// From the initial state and v to U.
inline void describe_replay(Parameters& parameters, gdn::Args scan, const Args& args,
                            Workspace& workspace) {
  scan.v = args.v, scan.v_heads = args.v_heads, scan.output = workspace.take_replay_rows();
  scan.initial_state = args.initial_state, scan.initial_slots = args.sequences;
  scan.has_initial_state = args.has_initial_state;
  const int64_t reverse_hand_overs = args.shortest_part > 0 ? args.blocks : 0;
  scan.blocks = args.replay_blocks, scan.shortest_part = args.replay_shortest_part;
  const int64_t words = (kStateWarps + 4) * scan.blocks + kSummarised;
  const int64_t before = replay_hand_overs(args) * kStateElements * sizeof(float);
  scan.workspace.data = static_cast<char*>(scan.workspace.data) - before;
  scan.workspace_bytes += before + words * sizeof(uint64_t);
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
inline void describe_reverse(Parameters& parameters, gdn::Args scan, const Args& args,
                             Workspace& workspace) {
  scan.v = args.grad_output, scan.v_heads = args.heads;
  scan.output = workspace.take_reverse_rows();
  scan.initial_state = args.grad_output_state, scan.output_state = args.grad_initial_state;
  scan.initial_slots = scan.output_slots = args.sequences;
  scan.write_empty = args.grad_initial_state.present;
  describe_scan<ScanTraits<true>>(parameters, scan, variant::kDType);
  parameters.window_states = workspace.take_window_states();
}

inline void check_results(const Args& args) {
  delta::backward::check_results(args, variant::kDType);
  ffi::require(args.k_heads == std::min(args.q_heads, args.v_heads) &&
                   args.heads == std::max(args.q_heads, args.v_heads),
               "k must have the lesser of q's and v's head counts, and the output the greater");
  ffi::require(args.window_blocks > 0 && args.window_blocks <= 1 << 16 && args.replay_blocks > 0 &&
                   args.replay_blocks <= args.blocks,
               "the plan's blocks are out of range");
}

static void launch(const Args& args, DLDevice device) {
  check_results(args);
  Workspace workspace(args);
  Parameters replay, reverse;
  const gdn::Args shared = scan_arguments(args, workspace);
  describe_replay(replay, shared, args, workspace);
  describe_reverse(reverse, shared, args, workspace);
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
