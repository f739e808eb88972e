// Where a rank's slice of the tokens lies among the sequences. The CPU and the GPU share this.
//
// A sequence comes in if it has tokens before the slice and in it, and goes out if it has tokens in
// the slice and after it. One that does both covers the slice.
//
// The rank's own call has more sequences than the caller's: before them come all but the last piece
// of a covered slice. The covering sequence keeps the last. In any other slice they are empty.
#pragma once

#include "common/anywhere.h"

namespace carry {

// The rows of the results, as in carry/signatures.py.
enum Role { kHasState, kComesIn, kGoesOut, kEnds, kHasTokens, kRoles };
enum Cut { kTail, kWhole, kHead, kCuts };
enum Note { kIncoming, kSeen, kSlot, kNotes };

template <class Args>
struct Slice {
  const Args& args;
  const int64_t start = args.rank * args.tokens, stop = start + args.tokens;
  const int extra = args.edges - 2;

  template <class Value, int kRank>
  ANYWHERE static Value& at(const Tensor<kRank>& tensor, int64_t row, int64_t column = 0) {
    return static_cast<Value*>(tensor.data)[row * tensor.stride[0] + column];
  }

  ANYWHERE int local(int64_t offset) const { return clamped(offset - start, 0, args.tokens); }

  ANYWHERE int32_t& offset(int sequence) const {
    return at<int32_t>(args.local_offsets, extra + sequence);
  }

  ANYWHERE bool& role(Role which, int sequence) const {
    return at<bool>(args.roles, which, extra + sequence);
  }

  // What holds where no sequence crosses an edge. `lanes` callers share it.
  ANYWHERE void clear(int lane, int lanes) const {
    for (int i = lane; i < args.ranks; i += lanes) at<bool>(args.covered, i) = false;
    for (int i = lane; i < kCuts * args.edges; i += lanes) {
      at<int32_t>(args.cuts, i / args.edges, i % args.edges) = 0;
    }
    for (int i = lane; i < kNotes; i += lanes) at<int32_t>(args.notes, i) = i == kSlot ? -1 : 0;
  }

  // Equal pieces of a covered slice. Otherwise the last piece has all of the tokens.
  ANYWHERE void cut(Cut which, int begin, int end, bool covers) const {
    const int pieces = args.edges - 1;
    for (int i = 0; i < pieces; ++i) {
      at<int32_t>(args.cuts, which, i) = covers ? i * args.tokens / pieces : begin;
    }
    at<int32_t>(args.cuts, which, pieces) = end;
  }

  // An empty sequence starts and ends on the rank of the token after it, or else on the last.
  ANYWHERE bool holds(int64_t token) const {
    return token >= start && (token < stop || args.rank == args.ranks - 1);
  }

  ANYWHERE void place(int sequence, int64_t begin, int64_t end) const {
    const bool comes_in = begin < start && end > start, goes_out = begin < stop && end > stop;
    const bool has_own =
        holds(begin) && args.has_states && is_set(args.has_initial_state, sequence);
    offset(sequence + 1) = local(end);
    role(kHasState, sequence) = comes_in || has_own;
    role(kComesIn, sequence) = comes_in;
    role(kGoesOut, sequence) = goes_out;
    role(kEnds, sequence) = holds(greater(end - 1, begin));
    role(kHasTokens, sequence) = end > begin;
    if (end - begin > args.tokens) {
      for (int64_t rank = begin / args.tokens + 1; (rank + 1) * args.tokens < end; ++rank) {
        at<bool>(args.covered, rank) = true;
      }
    }
    if (comes_in) {
      at<int32_t>(args.notes, kIncoming) = sequence;
      at<int32_t>(args.notes, kSeen) = start - begin;
      cut(kHead, 0, local(end), goes_out);
    }
    if (goes_out) {
      if (has_own) at<int32_t>(args.notes, kSlot) = sequence;
      cut(kTail, local(begin), args.tokens, comes_in);
    }
    if (comes_in && goes_out) cut(kWhole, 0, args.tokens, true);
  }

  // Once every sequence is placed.
  ANYWHERE void add_pieces(int lane, int lanes) const {
    const bool covered = at<bool>(args.covered, args.rank);
    for (int i = lane; i < extra; i += lanes) {
      offset(i - extra) = covered ? at<int32_t>(args.cuts, kWhole, i) : offset(0);
      for (int which = 0; which < kRoles; ++which) {
        role(Role(which), i - extra) = covered && which == kHasState;
      }
    }
    for (int i = lane; covered && i <= at<int32_t>(args.notes, kIncoming); i += lanes) {
      offset(i) = at<int32_t>(args.cuts, kWhole, extra);
    }
  }
};

}  // namespace carry
