// Generated from tools/kernels/delta/cpu/tasks.h. Do not edit.
// Divides a call among threads. A task is one strip of one head's state, for one sequence.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <vector>

#include "cpu/offsets.h"
#include "cpu/threads.h"

namespace delta::cpu {

using namespace ::cpu;

constexpr int kMaxHeadSize = 256;
constexpr int kStripChannels = 64;
constexpr int kStripVectors = kStripChannels / kLanes;

using KeyVector = Floats[kMaxHeadSize / kLanes];
using StripVector = Floats[kStripVectors];

// Successive rows lie kilobytes apart, too far for the hardware's prefetcher.
constexpr int kPrefetchRows = 4;

// Which value channels of which head a task has.
struct StripPlace {
  int64_t head;
  int64_t first_channel;
  int channels;
  int key_dim;

  Row state_row(const Tensor<4>& pool, int64_t slot, int channel) const {
    return row_of(pool, {slot, head, first_channel + channel, 0}, key_dim);
  }
};

struct Sequence {
  int64_t index;
  int64_t begin;
  int64_t end;

  int64_t length() const { return end - begin; }
};

template <class Args>
void check_sizes(const Args& args, std::initializer_list<int64_t> input_heads) {
  for (const int64_t size : {args.key_dim, args.value_dim}) {
    ffi::require(size >= 1 && size <= kMaxHeadSize, "head sizes must be from 1 to ", kMaxHeadSize,
                 ", got ", size);
  }
  for (const int64_t heads : input_heads) {
    ffi::require(heads >= 1 && args.heads % heads == 0, "q, k and v heads must each divide the ",
                 args.heads, " output heads, got ", heads);
  }
}

template <class Args>
void check_shapes(const Args& args, std::initializer_list<int64_t> input_heads) {
  for (const DType dtype : {args.k.dtype, args.v.dtype, args.output.dtype}) {
    ffi::require(dtype == args.q.dtype, "k, v and output must have q's dtype ", args.q.dtype,
                 ", got ", dtype);
  }
  check_sizes(args, input_heads);
}

// Starting a thread takes about as long as this many steps of a strip; moving a strip's state in
// and out takes about as long as that many.
constexpr int64_t kStepsPerThread = 128;
constexpr int64_t kStepsPerStateMove = 24;

// Calls body(a sequence's number, place) for every strip of sequences that have `tokens` in all.
template <class Args, class Body>
void for_each_strip(const Args& args, int64_t sequences, int64_t tokens, const Body& body) {
  const int64_t strips = (args.value_dim + kStripChannels - 1) / kStripChannels;
  const int64_t tasks_per_sequence = args.heads * strips;
  const int64_t tasks = sequences * tasks_per_sequence;
  const int64_t steps = tokens * tasks_per_sequence + tasks * kStepsPerStateMove;
  const int64_t threads = std::min({args.threads, tasks, steps / kStepsPerThread});

  parallel_for(tasks, threads, [&](int64_t task) {
    const FlushSubnormals flush;
    const int64_t head = task % tasks_per_sequence / strips, first = task % strips * kStripChannels;
    const int channels = std::min<int64_t>(kStripChannels, args.value_dim - first);
    body(task / tasks_per_sequence,
         StripPlace{head, first, channels, static_cast<int>(args.key_dim)});
  });
}

inline void zero_rows(const Tensor<3>& tensor, int64_t begin, int64_t end, int64_t heads,
                      int size) {
  const KeyVector zeros = {};
  for (int64_t token = begin; token < end; ++token) {
    for (int64_t head = 0; head < heads; ++head) {
      row_of(tensor, {token, head, 0}, size).store(zeros);
    }
  }
}

// In this order no thread is left alone with a long sequence at the end.
inline std::vector<Sequence> longest_first(const std::vector<int64_t>& offsets, bool with_empty) {
  std::vector<Sequence> sequences;
  for (int64_t index = 0, count = offsets.size() - 1; index < count; ++index) {
    const Sequence sequence{index, offsets[index], offsets[index + 1]};
    if (sequence.length() > 0 || with_empty) sequences.push_back(sequence);
  }
  std::sort(sequences.begin(), sequences.end(),
            [](const Sequence& a, const Sequence& b) { return a.length() > b.length(); });
  return sequences;
}

// A prefill: runs Task(args, sequence, place) for every strip, and zeroes the padding.
template <class Task, class Args>
void run_sequences(const Args& args) {
  const std::vector<int64_t> offsets = read_offsets(args.cu_seqlens, args.sequences, args.tokens);
  zero_rows(args.output, 0, offsets.front(), args.heads, args.value_dim);
  zero_rows(args.output, offsets.back(), args.tokens, args.heads, args.value_dim);
  const std::vector<Sequence> sequences = longest_first(offsets, args.write_empty);
  for_each_strip(
      args, sequences.size(), offsets.back() - offsets.front(),
      [&](int64_t nth, const StripPlace& place) { Task(args, sequences[nth], place).run(); });
}

}  // namespace delta::cpu
