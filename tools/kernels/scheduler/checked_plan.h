// The launcher's side of a plan: checks that it is safe for these tensors, and lays out the
// workspace. flashinfer_like.dispatch sizes the workspace by the same rules.
#pragma once

#include <algorithm>
#include <atomic>

#include "host/ffi.h"
#include "scheduler/plan.h"

namespace gdn {

template <class Args>
int64_t most_chunks(const Args& args) {
  return (args.tokens / kChunk + args.sequences) * args.heads;
}

template <class Args>
void check_problem(const Args& args, DType element) {
  using ffi::require;
  for (const Tensor<3>* tensor : {&args.q, &args.k, &args.v, &args.output}) {
    require(tensor->dtype == element, "q, k, v and output must all be ", element);
  }
  for (const int64_t heads : {args.q_heads, args.k_heads, args.v_heads}) {
    require(heads > 0 && args.heads > 0 && args.heads % heads == 0, heads, " heads do not divide ",
            args.heads);
  }
  // The device counts tokens and costs in 32 bits.
  require(args.tokens < (int64_t{1} << 31) - 2 * kChunk && args.heads <= 1 << 15 &&
              most_chunks(args) <= 1 << 25,
          "the batch is too large");
  require(
      std::max({args.initial_slots, args.output_slots, args.checkpoint_slots}) < int64_t{1} << 31,
      "a state pool has too many slots");
  require(args.gate_mode != kRawGate || (args.a_log.present && args.dt_bias.present),
          "raw gates need a_log and dt_bias");
  require(args.checkpoint_every >= 0 && args.checkpoint_every % kChunk == 0,
          "checkpoint_every must be a multiple of 64");
  require(args.checkpoint_every == 0 || args.checkpoint_starts >= args.sequences,
          "checkpoint_cu_starts needs an entry for each sequence");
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
GateView view_gate(const Tensor<2>& gate, const Args& args) {
  const int bytes = ffi::info(gate.dtype).bits / 8;
  const uint64_t token_bytes = args.tokens > 1 ? gate.stride[0] * bytes : 0;
  const uint64_t head_bytes = gate.data && args.heads > 1 ? gate.stride[1] * bytes : 0;
  ffi::require((token_bytes | head_bytes) >> 32 == 0, "a gate's strides must be below 4 GiB");
  return {static_cast<const char*>(gate.data), static_cast<uint32_t>(token_bytes),
          static_cast<uint32_t>(head_bytes)};
}

template <class Args>
LaunchPlan checked_plan(const Args& args, KeptLayout kept, int64_t counters = 0) {
  using ffi::require;
  const int64_t team_size = args.team_heads * (int64_t{1} << args.split_values);
  require(args.team_heads > 0 && args.heads % args.team_heads == 0 && args.blocks > 0 &&
              args.blocks <= 1 << 16 && args.blocks % team_size == 0,
          "the plan's teams do not fit the heads and blocks");
  require(args.segment_chunks >= 0 && args.segment_chunks <= 1 << 25 && args.shortest_part >= 0 &&
              args.rounds >= 1 && args.rounds <= (args.segment_chunks > 0 ? 3 : 1),
          "the plan's segments and rounds disagree");
  require(args.job_cost >= 0 && std::min(args.output_cost, args.summary_cost) > 0 &&
              std::max({args.job_cost, args.output_cost, args.summary_cost}) <= 1 << 10 &&
              (args.job_cost + std::max(args.output_cost, args.summary_cost)) * most_chunks(args) <=
                  31 << 25,
          "the plan's costs are out of range");

  const int64_t hand_overs = args.shortest_part > 0 ? args.blocks : 0;
  const int64_t cut_states =
      most_cuts(args.tokens, args.sequences, args.segment_chunks) * args.heads;
  const int64_t state_bytes = (hand_overs + 2 * cut_states) * kept.elements * sizeof(float);
  const int64_t bytes = state_bytes + (hand_overs * kept.warps + counters) * sizeof(uint64_t);
  require(args.workspace_bytes >= bytes, "the workspace has ", args.workspace_bytes,
          " bytes, but the plan needs ", bytes);

  char* workspace = static_cast<char*>(args.workspace.data);
  LaunchPlan plan{};
  plan.g = view_gate(args.g, args);
  plan.beta = view_gate(args.beta, args);
  plan.gate_mode = args.g.present ? static_cast<GateMode>(args.gate_mode) : kLinearGate;
  plan.beta_is_logit = args.beta.present && args.beta_is_logit;
  plan.scale = args.scale;
  plan.teams = args.blocks / team_size;
  plan.team_size = team_size;
  plan.head_groups = args.heads / args.team_heads;
  plan.by_team_size = divisor(team_size);
  plan.by_head_groups = divisor(plan.head_groups);
  plan.to_q_head = divisor(args.heads / args.q_heads);
  plan.to_k_head = divisor(args.heads / args.k_heads);
  plan.to_v_head = divisor(args.heads / args.v_heads);
  plan.flags = reinterpret_cast<uint64_t*>(workspace + state_bytes);
  plan.counters = plan.flags + hand_overs * kept.warps;
  plan.token = fresh_token();
  plan.states = reinterpret_cast<float*>(workspace);
  plan.kept = kept;
  plan.first_cut_state = hand_overs;
  plan.first_transition = hand_overs + cut_states;
  return plan;
}

}  // namespace gdn
