// Where one sequence of a step of several tokens reads and writes.
#pragma once

#include "delta/drafts.h"

namespace delta::steps {

// The rows of a ragged call, in which each offset counts alone.
template <class Args>
ANYWHERE int start_of(const Args& args, int64_t sequence) {
  return clamped(integer_at(args.starts, sequence, 0), 0, args.tokens);
}

template <class Args>
struct Place {
  const Args& args;
  int sequence;
  int batch, first, length;  // of its tokens
  int read_slot;

  ANYWHERE Place(const Args& args, int sequence) : args(args), sequence(sequence) {
    int64_t slot = integer_at(args.read_slots, sequence, sequence);
    if (args.step_slots.present && !args.read_slots.present) {
      const int accepted = clamped(integer_at(args.accepted, sequence, 1), 1, args.slot_steps);
      slot = accepted > 0 ? entry_of(args.step_slots, sequence, accepted - 1) : -1;
    }
    batch = sequence, first = 0, length = args.tokens;
    if (args.starts.present) {
      batch = 0, first = start_of(args, sequence);
      length = greater(start_of(args, sequence + 1) - first, 0);
    }
    read_slot = checked_slot(args, slot, args.slots);
  }

  // These are -1 if nothing is written.
  ANYWHERE int final_slot() const {
    if (!args.writes_final) return -1;
    return checked_slot(args, integer_at(args.write_slots, sequence, read_slot), args.slots);
  }

  // A slot of the pool, or a row of the buffer if there is one.
  ANYWHERE int slot_after(const Step& step) const {
    if (step.token < 0 || step.position < 0) return -1;
    if (step.position < args.buffer_steps) return buffer_row(args, sequence);
    if (step.position >= args.slot_steps) return -1;
    return checked_slot(args, entry_of(args.step_slots, sequence, step.position), args.slots);
  }
};

}  // namespace delta::steps
