// Checks a call's plan, and fills in the kernels' parameters.
#pragma once

#include "delta/checks.h"
#include "delta/tensor_maps.h"
#include "kda/checks.h"
#include "kda/prefill/parameters.h"

namespace kda {

// Whether a checkpoint could land on an initial state. A replay's later parts run beside its first.
inline bool checkpoints_may_overwrite(const Args& args) {
  if (args.checkpoint_every == 0 || !args.initial_state.present) return false;
  auto lies_before = [&](const Tensor<4>& pool, int64_t slots, const Tensor<4>& other) {
    const int64_t last = (slots - 1) * pool.stride[0] + (args.heads - 1) * pool.stride[1] +
                         (args.value_dim - 1) * pool.stride[2] + (kKeyDim - 1) * pool.stride[3];
    return reinterpret_cast<intptr_t>(pool.data) + last * ffi::info(pool.dtype).bits / 8 <
           reinterpret_cast<intptr_t>(other.data);
  };
  return !lies_before(args.checkpoints, args.checkpoint_slots, args.initial_state) &&
         !lies_before(args.initial_state, args.initial_slots, args.checkpoints);
}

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
  require(!args.hopper || (args.value_dim >> args.split_values) % 64 == 0,
          "on Hopper the plan must give a block 64 or 128 rows of the state");
  require(!args.replays || args.heads <= kMostReplayHeads, "too many heads for replays");
  require(args.segment_chunks == 0 || (args.value_dim >= kKeyDim && args.rounds == 3),
          "cuts take three rounds, and V must have room for the K rows of M");
  require(args.fix_up_crews > 0 && args.fix_up_crews * args.heads <= 1 << 24,
          "the plan's fix-up groups are out of range");
  const int warps = args.value_dim / 16, state_warps = warps >> args.split_values;
  require(args.preparers > 0 && args.preparers < kWarps - state_warps &&
              args.slots >= args.preparers && args.slots <= kMostSlots,
          "the plan's preparers and slots do not fit a block");

  Problem problem{{}, args, args.log_gate.present ? args.log_gate : args.q, kKeyDim};
  if (problem.gate_rows.dtype == DType::kFloat32) {
    for (int64_t& stride : problem.gate_rows.stride) stride *= 2;
    problem.gate_columns *= 2;
  }
  problem.beta = delta::view_gate(args.beta, args);
  const int64_t teams = args.blocks >> args.split_values;
  problem.plan = scheduler::checked_plan<Traits>(args, {kKeyDim, 16 * warps * kKeyDim, warps},
                                                 args.replays * (args.heads + 2 * teams + 1),
                                                 args.replays * kReplayStates * teams);
  problem.first_replay_state = 2 * problem.plan.first_transition - problem.plan.first_cut_state;
  problem.pending = reinterpret_cast<PendingState*>(problem.plan.counters);
  problem.worst_seam = problem.plan.counters + teams;
  problem.warm_ups = problem.worst_seam + 1;
  problem.seams = problem.warm_ups + args.heads;
  problem.fix_up_blocks = args.segment_chunks > 0 ? args.fix_up_crews * args.heads * warps : 0;
  problem.state_warps = state_warps;
  problem.preparers = args.preparers;
  problem.slots = args.slots;
  const int value_blocks = state_warps * (args.write_gate.present ? 2 : 1);
  problem.slot_bytes = (kValuePanels + (value_blocks + 3) / 4) * kPanelBytes;
  problem.slots_begin = kHeaderBytes + problem.preparers * kScratchBytes;
  problem.slots_end = problem.slots_begin + problem.slots * problem.slot_bytes;
  require(problem.slots_end <= kMostSharedBytes, "the plan needs too much shared memory");
  problem.args.replays = args.replays && args.log_gate.present && !checkpoints_may_overwrite(args);
  return problem;
}

inline void encode_maps(Problem& problem) {
  const Args& args = problem.args;
  Problem::Maps& maps = problem.maps;
  auto encode = [&](TensorMap& map, const Tensor<3>& tensor, int64_t heads, int64_t columns) {
    if (tensor.present) delta::encode_rows(map, tensor, args, heads, columns, kStep);
  };
  encode(maps.q, args.q, args.q_heads, kKeyDim);
  encode(maps.k, args.k, args.k_heads, kKeyDim);
  encode(maps.v, args.v, args.v_heads, args.value_dim);
  encode(maps.log_gate, problem.gate_rows, args.heads, problem.gate_columns);
  encode(maps.erase_gate, args.erase_gate, args.heads, kKeyDim);
  encode(maps.write_gate, args.write_gate, args.heads, args.value_dim);
  encode(maps.output, args.output, args.heads, args.value_dim);
}

}  // namespace kda
