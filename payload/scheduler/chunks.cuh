// Generated from tools/kernels/scheduler/chunks.cuh. Do not edit.
// Turns part of a job into chunks: the orders that the other warps of a block carry out.
#pragma once

#include "scheduler/scheduler.cuh"

namespace scheduler {

// Where a chunk's state comes from or goes to.
struct StatePlace {
  enum Kind : int32_t {
    kRegisters,  // nothing to move
    kZeros,
    kIdentity,
    kInitial,
    kFinal,
    kCheckpoint,
    kWorkspace,
    kHandOver,  // in the workspace too, guarded by a flag
    kParked,    // there too, for a kernel to take up again
  };
  Kind kind;
  int32_t index;
};

struct alignas(16) Chunk {
  Pass pass;
  int32_t head;
  StatePlace source;
  StatePlace sinks[2];
  int32_t token;
  int32_t length;
  union {
    int32_t q_head;
    int32_t cut_state;  // of a joint summary: where N goes, also when it is handed over
  };
  int32_t k_head, v_head;
  union {
    int32_t sink_head;  // of a swap
    int32_t window;     // times the heads, plus the head, if the scan enters one here; else -1
  };
  int32_t follows;  // it continues from the previous chunk, which has no sink
};

// Which half of V a block takes, when two share a head. With an unsigned place, nvcc serialises
// the Hopper kernel's wgmma.
DEVICE int value_half(bool split_values, int place) { return split_values ? place % 2 : 0; }

// Whether a pass takes its chunks from the last to the first.
template <class Traits>
DEVICE bool goes_back(Pass pass) {
  if constexpr (Traits::kReverse) return !Traits::kForwardTransition || pass != Pass::kTransition;
  else return Traits::kJointSummary && pass == Pass::kSummary;
}

template <class Traits>
struct ChunkPlanner {
  const typename Traits::Args& args;
  const LaunchPlan& plan;
  const uint32_t& place;
  const Sequence& sequence;
  const JobPart& part;
  uint32_t head = own_head(args, plan, place, part);
  int64_t read_slot = load_integer_or(args.state_indices, sequence.index, sequence.index);
  StatePlace source = find_source(), sink = find_sink();

  DEVICE static uint32_t own_head(const typename Traits::Args& args, const LaunchPlan& plan,
                                  uint32_t place, const JobPart& part) {
    if constexpr (Traits::kHeadTeams) {
      const uint32_t member = place - divide(place, plan.by_team_size) * plan.team_size;
      // V is halved split_values times.
      return part.head_group * args.team_heads + (member >> args.split_values);
    } else {
      return part.head_group;
    }
  }

  DEVICE static StatePlace in_pool(StatePlace::Kind kind, int64_t slot, int64_t slots,
                                   StatePlace::Kind otherwise) {
    if (slot < 0 || slot >= slots) return {otherwise, 0};
    return {kind, static_cast<int>(slot)};
  }

  DEVICE StatePlace at_cut(int first_state, int cut) const {
    const int heads = args.heads;
    return {StatePlace::kWorkspace,
            first_state + (sequence.first_cut + cut) * heads + static_cast<int>(head)};
  }

  DEVICE bool is_joint_summary() const {
    return Traits::kJointSummary && part.pass == Pass::kSummary;
  }

  DEVICE StatePlace find_source() const {
    if (part.begin > 0) return {StatePlace::kHandOver, own_block(plan, place) - plan.team_size};
    if (part.pass == Pass::kFromZero) return {StatePlace::kZeros, 0};
    if (part.pass == Pass::kTransition || is_joint_summary()) return {StatePlace::kIdentity, 0};
    if (part.segment > 0) return at_cut(plan.first_cut_state, part.segment - 1);
    bool fresh = false;
    if constexpr (Traits::kSlotOptions) {
      const Tensor<1>& mask = args.has_initial_state;
      fresh =
          mask.present && !static_cast<const uint8_t*>(mask.data)[sequence.index * mask.stride[0]];
    }
    const int64_t slots = fresh || !args.initial_state.present ? 0 : args.initial_slots;
    return in_pool(StatePlace::kInitial, read_slot, slots, StatePlace::kZeros);
  }

  DEVICE StatePlace find_sink() const {
    if (part.end < part.chunks) return {StatePlace::kHandOver, own_block(plan, place)};
    if (Traits::kCuts && summarises(plan, place)) {
      const bool transition = part.pass == Pass::kTransition;
      return at_cut(transition ? plan.first_transition : plan.first_cut_state, part.segment);
    }
    if (part.segment < sequence.segments - 1 || !args.output_state.present) return {};
    int64_t slot = read_slot;
    if constexpr (Traits::kSlotOptions) {
      const Tensor<1>& apart = args.output_state_indices;
      slot = apart.present ? load_integer(apart, sequence.index) : read_slot;
    }
    return in_pool(StatePlace::kFinal, slot, args.output_slots, StatePlace::kRegisters);
  }

  DEVICE bool takes_checkpoints() const {
    if constexpr (Traits::kCheckpoints)
      return args.checkpoint_every > 0 && part.pass == Pass::kOutputs;
    else return false;
  }

  // The checkpoint, if any, that is due after the sequence's chunk `index`.
  DEVICE StatePlace checkpoint(int index) const {
    const uint32_t period = lesser<int64_t>(args.checkpoint_every / kChunk, 1 << 30);
    const uint32_t earlier =
        lesser<int64_t>(prefix_length<Traits>(args, sequence.index) / kChunk, 1 << 30);
    const uint32_t done = earlier % period + index + 1;
    if (done % period != 0) return {};
    // Unsigned, so that a wild start wraps around instead of overflowing.
    const uint64_t start = load_integer(args.checkpoint_cu_starts, sequence.index);
    int64_t row = start + (done / period - 1);
    if (args.checkpoint_state_indices.present) {
      if (row < 0 || row >= args.checkpoint_entries) return {};
      row = load_integer(args.checkpoint_state_indices, row);
    }
    return in_pool(StatePlace::kCheckpoint, row, args.checkpoint_slots, StatePlace::kRegisters);
  }

  DEVICE int entered_window(int chunk) const {
    constexpr int kSize = Traits::kWindowChunks;
    const bool enters = Traits::kReverse
                            ? chunk % kSize == kSize - 1 || chunk == sequence.chunks - 1
                            : chunk % kSize == 0;
    if (!enters || part.pass != Pass::kOutputs || sequence.length == 0) return -1;
    const int window = sequence.first_window(kSize * kChunk) + chunk / kSize;
    return window * static_cast<int>(args.heads) + head;
  }

  // One warp is too slow to keep up chunk by chunk, so each half of it plans one. Calls
  // emit(this half's chunk, how many of the two exist, the tokens from its start to the sequence's
  // end). Going backward, that is the sequence's start, and the number is negative.
  template <class Emit>
  DEVICE void for_each_two(Emit emit) const {
    Chunk chunk{};
    chunk.pass = part.pass;
    chunk.head = head;
    chunk.q_head = divide(head, plan.to_q_head);
    chunk.k_head = divide(head, plan.to_k_head);
    chunk.v_head = divide(head, plan.to_v_head);
    chunk.source = half_warp() == 0 ? source : StatePlace{};
    if (is_joint_summary()) chunk.cut_state = at_cut(plan.first_cut_state, part.segment).index;

    const int start = sequence.begin, length = sequence.length;
    const int skew = length > 0 ? prefix_length<Traits>(args, sequence.index) % kChunk : 0;
    const int opening = greater(part.segment * sequence.segment_chunks - sequence.shortfall, 0);
    // Negative indices count down.
    const bool down = goes_back<Traits>(part.pass) != Traits::kReverse;
    const int first = (down ? 1 - opening - part.chunks : opening) + part.begin;
    const int last = first + (part.end - part.begin - 1);
    [[maybe_unused]] const bool checkpoints = takes_checkpoints();
    [[maybe_unused]] uint32_t had_checkpoint = 0;  // a bit for each lane
    for (int pair = first; pair <= last; pair += 2) {
      const int index = lesser(pair + half_warp(), last);
      int taken = Traits::kJointSummary || Traits::kReverse ? greater(index, -index) : index;
      if constexpr (Traits::kReverse) taken = sequence.chunks - 1 - taken;
      const int begin = greater(taken * kChunk - skew, 0), end = (taken + 1) * kChunk - skew;
      chunk.token = start + begin;
      chunk.length = lesser(end, length) - begin;
      chunk.sinks[0] = index == last ? sink : StatePlace{};
      chunk.sinks[1] = {};
      chunk.follows = index > first;
      if constexpr (Traits::kWindowChunks > 0) chunk.window = entered_window(taken);
      if constexpr (Traits::kCheckpoints) {
        if (checkpoints) {
          if (end <= length) chunk.sinks[1] = checkpoint(index);
          const uint32_t has_checkpoint =
              ptx::ballot(chunk.sinks[1].kind != StatePlace::kRegisters);
          if (half_warp() == 0 ? had_checkpoint >> 16 : has_checkpoint & 1) chunk.follows = false;
          had_checkpoint = has_checkpoint;
        }
      }
      const bool back = Traits::kReverse ? !down : taken != index;
      emit(chunk, pair < last ? 2 : 1, back ? -begin : length - begin);
      chunk.source = {};
    }
  }
};

// Calls ChunkPlanner::for_each_two on all of the block's work. Returns the last offset.
template <class Traits, class Emit>
DEVICE int for_each_two_chunks(const Scheduler<Traits>& work, Emit emit) {
  return work.for_each_part([&](const Sequence& sequence, const JobPart& part) {
    const ChunkPlanner<Traits> planner{work.args, work.plan, work.place, sequence, part};
    planner.for_each_two(emit);
  });
}

}  // namespace scheduler
