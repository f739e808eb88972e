// What an operation's calls can ask of the scheduler. An operation derives its traits from these
// and turns on what it has. Its Args need only the fields of those features, and the code of the
// others is not compiled.
#pragma once

namespace scheduler {

// A scan of the offsets reads cu_seqlens, tokens and sequences. Dividing the work also reads
// heads, blocks, split_values, shortest_part, job_cost and output_cost.
template <class CallArgs>
struct BasicTraits {
  using Args = CallArgs;

  // A sequence carries a state: write_empty, state_indices, initial_state and output_state.
  static constexpr bool kStates = false;
  // It may start afresh, or end in another slot: has_initial_state and output_state_indices.
  static constexpr bool kSlotOptions = false;
  // States inside a sequence are stored: checkpoints, checkpoint_*, and prefix_lens.
  static constexpr bool kCheckpoints = false;
  // The CP route: rounds, segment_chunks, even_segments and summary_cost.
  static constexpr bool kCuts = false;
  // There, one job makes both M and N of a segment, from its last chunk to its first.
  static constexpr bool kJointSummary = false;
  // Chunks and segments are taken from a sequence's last to its first.
  static constexpr bool kReverse = false;
  // But for the job that makes M, which goes forward and stores its transpose.
  static constexpr bool kForwardTransition = false;
  // The state is kept on entering each window of so many chunks.
  static constexpr int kWindowChunks = 0;
  // The last kernel may still be running, and has the same cuts' states in the workspace.
  static constexpr bool kFollows = false;
  // A team may take several heads: team_heads.
  static constexpr bool kHeadTeams = false;
};

}  // namespace scheduler
