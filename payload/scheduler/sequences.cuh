// Generated from tools/kernels/scheduler/sequences.cuh. Do not edit.
// Reads cu_seqlens on the device, and cuts each sequence into chunks and segments.
#pragma once

#include "common/access.cuh"
#include "scheduler/plan.h"

namespace scheduler {

struct Sequence {
  int index;
  int begin;   // token
  int length;  // tokens
  int chunks;
  int segment_chunks;  // of the middle segments
  int shortfall;       // how many fewer the first has
  int segments;
  int first_cut;  // the number of cuts in earlier sequences

  // Windows of `size` tokens are numbered with gaps, so that no sum is needed, and below tokens /
  // size + sequences.
  DEVICE int first_window(int size) const { return begin / size + index; }
};

// How many tokens came before this call. Chunks are aligned to the absolute position, so that
// checkpoints fall between them.
template <class Traits>
DEVICE int64_t prefix_length(const typename Traits::Args& args, int sequence) {
  if constexpr (Traits::kCheckpoints) {
    if (args.prefix_lens.present)
      return greater<int64_t>(load_integer(args.prefix_lens, sequence), 0);
  }
  return 0;
}

template <class Traits>
DEVICE bool has_cuts(const typename Traits::Args& args) {
  if constexpr (Traits::kCuts) return args.segment_chunks > 0;
  else return false;
}

// Walks the sequences with one warp, a batch at a time. Offsets count as their running maximum,
// clamped to the tensor, so that no content of cu_seqlens makes sequences overlap.
template <class Traits>
struct SequenceScan {
  const typename Traits::Args& args;
  int lane_shift;  // 1 << lane_shift neighbouring lanes get the same sequence
  int next_index = 0;
  int end = offset(0);  // of the sequences so far
  int cuts = 0;

  // Past the last offset, 0.
  DEVICE int offset(int index) const {
    const bool exists = index <= args.sequences;
    const uint32_t implied = exists && index > 0 ? args.tokens : 0;
    const int64_t given = load_integer_or(args.cu_seqlens, index, implied, exists);
    return lesser(greater<int64_t>(given, 0), args.tokens);
  }

  DEVICE bool done() const { return next_index >= args.sequences; }

  // Lanes past the last sequence get one with no chunks.
  DEVICE Sequence next() {
    const int lanes = 1 << lane_shift, lane = ptx::opaque(lane_index());
    Sequence s;
    s.index = next_index + (lane >> lane_shift);
    const bool exists = s.index < args.sequences;
    const int own_end = greater(offset(s.index + 1), end);
    const int stop = warp_scan(own_end, [](int a, int b) { return greater(a, b); });
    const int previous_stop = ptx::shuffle_up(stop, lanes);
    s.begin = lane < lanes ? end : previous_stop;
    s.length = stop - s.begin;
    s.chunks = 0;
    // An empty chunk copies the initial state to the final one.
    if constexpr (Traits::kStates) s.chunks = exists && args.write_empty;
    if (s.length > 0) {
      s.chunks = divide_up(s.length + prefix_length<Traits>(args, s.index) % kChunk, kChunk);
    }

    s.segment_chunks = s.chunks;
    s.shortfall = 0;
    s.segments = 1;
    s.first_cut = 0;
    if constexpr (Traits::kCuts) {
      if (args.segment_chunks > 0) cut(s);
    }
    end = ptx::shuffle(stop, 31);
    next_index += 32 >> lane_shift;
    return s;
  }

  // Into at most `count` segments, whose jobs in the first round take equally long.
  DEVICE void even_out(Sequence& s, int count) const {
    if constexpr (Traits::kJointSummary) {
      const int output = args.output_cost, summary = args.summary_cost;
      s.segment_chunks = divide_up(s.chunks * output, (count - 1) * output + summary);
      s.shortfall = s.segment_chunks - divide_up(s.segment_chunks * summary, output);
    } else {
      s.segment_chunks = divide_up(s.chunks, count);
    }
  }

  DEVICE void cut(Sequence& s) {
    const int limit = args.segment_chunks;
    if (s.chunks > limit) {
      s.segment_chunks = limit;
      if (args.even_segments) even_out(s, divide_up(s.chunks, limit));
      s.segments = divide_up(s.chunks + s.shortfall, s.segment_chunks);
    }
    const bool first_lane = ptx::opaque(lane_index()) % (1 << lane_shift) == 0;
    const int through = cuts + warp_running_sum(first_lane ? s.segments - 1 : 0);
    s.first_cut = through - (s.segments - 1);
    cuts = ptx::shuffle(through, 31);
  }
};

// For an operation that needs only the sequences' ranges.
struct Offsets {
  Tensor<1> cu_seqlens;
  int64_t tokens;
  int sequences;
};
using OffsetScan = SequenceScan<BasicTraits<Offsets>>;

}  // namespace scheduler
