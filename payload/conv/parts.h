// Generated from tools/kernels/conv/parts.h. Do not edit.
// Divides a run of tokens by sequence. Each offset counts alone, clamped to the tokens: with
// offsets that fall, sequences overlap, but no access strays.
#pragma once

#include "common/anywhere.h"

namespace conv {

template <class Args>
ANYWHERE int start_of(const Args& args, int sequence) {
  return clamped(integer_at(args.cu_seqlens, sequence, sequence * args.tokens), 0, args.tokens);
}

// The tokens [from, to) of a sequence that has [begin, end).
struct Part {
  int sequence;  // -1 for padding
  int begin, end, from, to;
};

template <class Args, class Visit>
ANYWHERE void for_each_part(const Args& args, int from, int to, Visit visit) {
  const int sequences = args.sequences;
  int passed = 0, begin = 0;  // the offsets at or before `from`, and the last of them
  for (int high = sequences + 1; passed < high;) {
    const int middle = (passed + high) / 2, start = start_of(args, middle);
    if (start <= from) passed = middle + 1, begin = start;
    else high = middle;
  }
#pragma unroll 1
  for (; from < to; ++passed) {
    const int end = passed <= sequences ? start_of(args, passed) : args.tokens;
    if (end <= from) continue;
    visit(Part{passed <= sequences ? passed - 1 : -1, begin, end, from, lesser(end, to)});
    begin = from = end;
  }
}

template <class Value, class Rows>
ANYWHERE void zero_part(const Rows& rows, const Part& part) {
#pragma unroll 1
  for (int token = part.from; token < part.to; ++token) rows.store(token, Value{});
}

}  // namespace conv
