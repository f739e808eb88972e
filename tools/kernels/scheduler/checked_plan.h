// The launcher's side of a plan: checks that it is safe for these tensors, and lays out the
// workspace. flashinfer_like.dispatch sizes the workspace by the same rules.
#pragma once

#include <algorithm>
#include <atomic>

#include "host/ffi.h"
#include "scheduler/plan.h"

namespace scheduler {

template <class Args>
int64_t most_chunks(const Args& args) {
  return (args.tokens / kChunk + args.sequences) * args.heads;
}

// The device counts tokens, costs and slots in 32 bits.
template <class Traits>
void check_batch(const typename Traits::Args& args) {
  using ffi::require;
  require(args.tokens < (int64_t{1} << 31) - 2 * kChunk && args.heads <= 1 << 15 &&
              most_chunks(args) <= 1 << 25,
          "the batch is too large");
  int64_t slots = std::max(args.initial_slots, args.output_slots);
  if constexpr (Traits::kCheckpoints) {
    slots = std::max(slots, args.checkpoint_slots);
    require(args.checkpoint_every >= 0 && args.checkpoint_every % kChunk == 0,
            "checkpoint_every must be a multiple of 64");
    require(args.checkpoint_every == 0 || args.checkpoint_starts >= args.sequences,
            "checkpoint_cu_starts needs an entry for each sequence");
  }
  require(slots < int64_t{1} << 31, "a state pool has too many slots");
}

// No cu_seqlens and prefix_lens can give more cuts. A prefix adds up to 63 tokens to a sequence.
inline int64_t most_cuts(int64_t tokens, int64_t sequences, int64_t segment_chunks) {
  if (segment_chunks == 0) return 0;
  const int64_t segment = segment_chunks * kChunk;
  const int64_t cut_sequences = std::min(sequences, tokens / (segment - kChunk + 2));
  return (tokens + cut_sequences * (kChunk - 2)) / segment;
}

// Workspaces arrive uninitialised, so a raised flag is a value that nothing else leaves in memory:
// it is new for each call, and each half is an unusual NaN or close to one.
inline uint64_t fresh_token() {
  static std::atomic<uint32_t> calls{0};
  return 0xfff6d1e5'7fd3a96bull + calls.fetch_add(1, std::memory_order_relaxed);
}

template <class Args>
void check_chunk_cost(const Args& args, int64_t job_cost, int64_t cost) {
  ffi::require(job_cost >= 0 && cost > 0 && std::max(job_cost, cost) <= 1 << 10 &&
                   (job_cost + cost) * most_chunks(args) <= 31 << 25,
               "the plan's costs are out of range");
}

// For a call that has passed check_batch.
template <class Traits>
LaunchPlan checked_plan(const typename Traits::Args& args, StateLayout state_layout,
                        int64_t counters = 0, int64_t own_states = 0) {
  using ffi::require;
  int64_t team_heads = 1, cut_states = 0;
  if constexpr (Traits::kHeadTeams) team_heads = args.team_heads;
  const int64_t team_size = team_heads * (int64_t{1} << args.split_values);
  require(team_heads > 0 && args.heads % team_heads == 0 && args.blocks > 0 &&
              args.blocks <= 1 << 16 && args.blocks % team_size == 0,
          "the plan's teams do not fit the heads and blocks");
  require(args.shortest_part >= 0, "the plan's shortest part is negative");
  check_chunk_cost(args, args.job_cost, args.output_cost);
  if constexpr (Traits::kCuts) {
    require(args.segment_chunks >= 0 && args.segment_chunks <= 1 << 25 && args.rounds >= 1 &&
                args.rounds <= (args.segment_chunks > 0 ? 3 : 1),
            "the plan's segments and rounds disagree");
    check_chunk_cost(args, args.job_cost, args.summary_cost);
    cut_states = most_cuts(args.tokens, args.sequences, args.segment_chunks) * args.heads;
  }

  const int64_t hand_overs = args.shortest_part > 0 ? args.blocks : 0;
  const int64_t state_bytes =
      (hand_overs + 2 * cut_states + own_states) * state_layout.elements * sizeof(float);
  const int64_t bytes =
      state_bytes + (hand_overs * (state_layout.warps + 2) + counters) * sizeof(uint64_t);
  require(args.workspace_bytes >= bytes, "the workspace has ", args.workspace_bytes,
          " bytes, but the plan needs ", bytes);

  char* workspace = static_cast<char*>(args.workspace.data);
  LaunchPlan plan{};
  plan.scale = args.scale;
  plan.teams = args.blocks / team_size;
  plan.team_size = team_size;
  plan.head_groups = args.heads / team_heads;
  plan.by_team_size = divisor(team_size);
  plan.by_head_groups = divisor(plan.head_groups);
  plan.to_q_head = divisor(args.heads / args.q_heads);
  plan.to_k_head = divisor(args.heads / args.k_heads);
  plan.to_v_head = divisor(args.heads / args.v_heads);
  plan.flags = reinterpret_cast<uint64_t*>(workspace + state_bytes);
  plan.claims = plan.flags + hand_overs * state_layout.warps;
  plan.counters = plan.claims + 2 * hand_overs;
  plan.token = fresh_token();
  plan.states = reinterpret_cast<float*>(workspace);
  plan.state_layout = state_layout;
  plan.first_cut_state = hand_overs;
  plan.first_transition = hand_overs + cut_states;
  return plan;
}

}  // namespace scheduler
