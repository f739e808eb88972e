// Generated from tools/kernels/delta/cpu/slots.h. Do not edit.
// Where a sequence of a prefill reads its state, and where and when it writes it.
#pragma once

#include "delta/cpu/tasks.h"

namespace delta::cpu {

template <class Args>
void check_checkpoints(const Args& args) {
  ffi::require(args.checkpoint_every >= 0, "checkpoint_every must not be negative, got ",
               args.checkpoint_every);
  ffi::require(args.checkpoint_every == 0 || args.checkpoint_starts >= args.sequences,
               "checkpoint_cu_starts must have at least ", args.sequences, " entries, got ",
               args.checkpoint_starts);
}

// Each function calls move(pool, slot) if there is a state to move. An absent pool has no slots.
template <class Args>
class Slots {
 public:
  Slots(const Args& args, int64_t sequence)
      : args_(args),
        sequence_(sequence),
        read_(integer_at(args.state_indices, sequence, sequence)) {
    if (args.checkpoint_every == 0) return;
    const int64_t prefix = std::max<int64_t>(integer_at(args.prefix_lens, sequence, 0), 0);
    until_checkpoint_ = args.checkpoint_every - prefix % args.checkpoint_every;
  }

  template <class Move>
  void at_start(Move move) const {
    if (is_set(args_.has_initial_state, sequence_))
      in(args_.initial_state, args_.initial_slots, read_, move);
  }

  template <class Move>
  void after_token(Move move) {
    if (--until_checkpoint_ > 0) return;
    until_checkpoint_ = args_.checkpoint_every;
    const int64_t start = integer_at(args_.checkpoint_cu_starts, sequence_, 0);
    int64_t entry;
    if (__builtin_add_overflow(start, checkpoints_++, &entry)) return;
    const Tensor<1>& rows = args_.checkpoint_state_indices;
    if (rows.present && (entry < 0 || entry >= args_.checkpoint_entries)) return;
    in(args_.checkpoints, args_.checkpoint_slots, integer_at(rows, entry, entry), move);
  }

  template <class Move>
  void at_end(Move move) const {
    const int64_t slot = integer_at(args_.output_state_indices, sequence_, read_);
    in(args_.output_state, args_.output_slots, slot, move);
  }

 private:
  template <class Move>
  static void in(const Tensor<4>& pool, int64_t slots, int64_t slot, Move move) {
    if (slot >= 0 && slot < slots) move(pool, slot);
  }

  const Args& args_;
  int64_t sequence_, read_, checkpoints_ = 0, until_checkpoint_ = INT64_MAX;
};

}  // namespace delta::cpu
