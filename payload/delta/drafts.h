// Generated from tools/kernels/delta/drafts.h. Do not edit.
// The order in which a sequence takes its draft tokens: a chain, a tree, or a path through a tree.
//
// Only one state is at hand. So a branch of a tree starts again from the initial state, and takes
// its ancestors a second time. No content of the tables leads outside the sequence.
#pragma once

#include "common/anywhere.h"

namespace delta {

// Both numbers count from the sequence's start.
struct Step {
  int token = -1;     // to take; with -1 the state stays, and the output is zeros
  int position = -1;  // of the output and the kept state; with -1 neither is written
  bool restarts = false;
};

template <class Args>
struct Drafts {
  const Args& args;
  int sequence, length;
  int count;  // of the positions that take a token
  int position = 0, latest = -1;

  ANYWHERE Drafts(const Args& args, int sequence, int length)
      : args(args), sequence(sequence), length(length) {
    count = clamped(integer_at(args.counts, sequence, length), 0, length);
    if (args.parents.present) count = lesser<int64_t>(count, args.parent_steps);
    if (args.path.present) count = lesser<int64_t>(count, args.path_steps);
  }

  ANYWHERE bool done() const { return position >= length; }
  ANYWHERE void rewind() { position = 0, latest = -1; }

  // Without a tree, steps do not depend on each other.
  ANYWHERE Step at(int wanted) const {
    if (wanted >= count) return {-1, wanted};
    return {args.path.present ? below(length, entry_of(args.path, sequence, wanted)) : wanted,
            wanted};
  }

  ANYWHERE Step next() {
    if (!args.parents.present || position >= count) return at(position++);
    int token = position, parent = parent_of(token);
    while (parent != latest && parent >= 0) token = parent, parent = parent_of(token);
    const bool restarts = parent != latest;
    latest = token;
    return {token, token == position ? position++ : -1, restarts};
  }

 private:
  static ANYWHERE int below(int end, int64_t token) {
    return token >= 0 && token < end ? token : -1;
  }

  ANYWHERE int parent_of(int token) const {
    return below(token, entry_of(args.parents, sequence, token));
  }
};

// A slot of a pool that has `count`, or -1.
template <class Args>
ANYWHERE int checked_slot(const Args& args, int64_t slot, int64_t count) {
  return slot >= 0 && slot < count && slot != args.null_slot ? slot : -1;
}

// The sequence's row in the buffer of every step's state, or -1.
template <class Args>
ANYWHERE int buffer_row(const Args& args, int sequence) {
  const int64_t row = integer_at(args.buffer_rows, sequence, sequence);
  return row >= 0 && row < args.buffer_slots ? row : -1;
}

}  // namespace delta
