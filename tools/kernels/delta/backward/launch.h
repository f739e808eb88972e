// Launches a backward pass by mma.sync, for any delta rule.
//
//   reverse   a scan from the last token: X, and the state's gradient G after each window
//   replay    a scan from the first: R, and the state S before each window
//   list      the windows of 64 tokens, and zeros for what lies in none
//   windows   every other gradient. With R, X, S and G known, the windows are independent.
//   totals    the gradients of A_log and dt_bias
//
// With cuts both scans run twice, around one fix-up. Neither needs the other, so from sm_90 on the
// replay takes every SM that the reverse scan leaves free. A plan with no blocks for the windows
// wants only the initial state's gradient, and so only the reverse scan.
#pragma once

#include <utility>

#include "common/column_sums.h"
#include "delta/backward/groups.h"
#include "delta/backward/parameters.h"
#include "delta/backward/scan_arguments.h"
#include "delta/backward/workspace.h"
#include "delta/checks.h"
#include "host/launch.h"

namespace delta::backward {

template <class Args>
Problem<Args> checked_windows(const Args& args, Workspace<Args, kChunk>& workspace, int biases) {
  ffi::require(args.window_blocks >= 0 && args.window_blocks <= 1 << 16 && args.blocks % 2 == 0,
               "the plan's blocks are out of range");
  check_groups(args);
  Problem<Args> problem{args, static_cast<float>(args.scale)};
  problem.q_sharers = args.heads / args.q_heads, problem.k_sharers = args.heads / args.k_heads;
  problem.v_sharers = args.heads / args.v_heads;
  problem.groups = groups_of(args), problem.group = args.heads / problem.groups;
  problem.by_groups = divisor(problem.groups);
  problem.residuals = workspace.take_replay_rows();
  problem.grad_updates = workspace.take_reverse_rows();
  const int64_t windows = workspace.most_windows();
  problem.list = reinterpret_cast<WindowList*>(workspace.take((windows + 1) * sizeof(Window)));
  const int64_t shared_values = problem.v_sharers > 1 ? args.value_dim : 0;
  const int64_t sums_row = (args.key_dim + kSlice - 1) / kSlice * kSlice + kSumsPadding;
  problem.sums_size = kChunk * (2 * sums_row + shared_values);
  problem.shared_bytes = kWindowBytes + (args.hopper && args.key_dim <= kSlice) * kStagedBytes;
  if (const int64_t bytes = 4 * problem.sums_size;
      problem.shared_bytes + bytes > args.shared_bytes) {
    problem.sums = reinterpret_cast<float*>(workspace.take(args.window_blocks * bytes));
  } else {
    problem.shared_bytes += bytes;
  }
  problem.biases = biases;
  problem.decay_sums_size = (args.heads * (biases + 1) + 3) / 4 * 4;
  if (args.a_log.present) {
    problem.decay_sums =
        reinterpret_cast<float*>(workspace.take(4 * windows * problem.decay_sums_size));
  }
  return problem;
}

// `Rule` turns the arguments of the family's prefill into its problem.
template <class Rule, class Args>
void launch_passes(cuda::Program<kKernelCount>& program, const Args& args, DLDevice device) {
  using Forward = typename Rule::Forward;
  check_results(args, Rule::kDType);
  Workspace<Args, kChunk> workspace(args);
  Problem<Args> windows = checked_windows(args, workspace, Rule::biases(args));

  auto shared = scan_arguments<decltype(Forward::args)>(args);
  const bool cuts = args.segment_chunks > 0;
  shared.rounds = cuts ? 3 : 1, shared.split_values = args.split_values;
  shared.even_segments = args.even_segments, shared.fix_up_crews = args.fix_up_crews;
  const int64_t space_bytes = (args.scan_bytes + 255) / 256 * 256;
  char* const space = workspace.take_scan_space(2 * space_bytes);
  Scan<Forward> scans[] = {
      {Rule::describe(for_reverse(shared, args, windows.grad_updates, space), args, kReverse),
       workspace.take_window_states(), windows.scale},
      {Rule::describe(for_replay(shared, args, windows.residuals, space + space_bytes), args,
                      kReplay),
       workspace.take_window_states(), windows.scale},
  };
  windows.grad_states = scans[kReverse].kept, windows.states = scans[kReplay].kept;

  const cuda::Program<kKernelCount>::Scope gpu(program, device);
  bool follows = false;  // a kernel of this call
  const auto overlap = [&] { return std::exchange(follows, true) && args.overlap_launches; };
  const auto round = [&](bool summarises) {
    for (const KernelIndex kernel : {kReverse, kReplay}) {
      Forward& problem = scans[kernel].problem;
      if (!has_work(problem.args) || (kernel == kReplay && args.window_blocks == 0)) continue;
      problem.plan.summarising_blocks = summarises * args.blocks;
      Rule::map_tensors(problem);
      gpu.launch(kernel, args.blocks, Rule::shared_bytes(problem), scans[kernel], overlap(),
                 args.hopper);
    }
  };
  if (cuts) {
    round(true);
    FixUp<decltype(shared)> fix_up{shared, scans[kReverse].problem.plan, space_bytes / 4};
    gpu.launch(kFixUp, 2 * args.fix_up_crews * args.heads * (args.value_dim / 16), fix_up,
               overlap());
  }
  round(false);
  if (args.window_blocks == 0) return;
  gpu.launch(kList, args.window_blocks, windows, overlap());
  gpu.launch(kWindows, args.window_blocks, windows.shared_bytes, windows, overlap());
  if (args.a_log.present) {
    gpu.launch(kTotals, column_sums::blocks_for(windows.decay_sums_size), windows, overlap());
  }
}

}  // namespace delta::backward
