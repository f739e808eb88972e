// Generated from tools/kernels/gdn/prefill/cpu/launch.h. Do not edit.
// The CPU launcher: checks what the generated code cannot, then spreads the tasks over threads.
#pragma once

#include <vector>

#include "cpu/threads.h"
#include "gdn/prefill/cpu/task.h"
#include "host/ffi.h"

namespace gdn::cpu {

inline void check(const Args& args) {
  for (const DType dtype : {args.k.dtype, args.v.dtype, args.output.dtype}) {
    ffi::require(dtype == args.q.dtype, "k, v and output must have q's dtype ", args.q.dtype,
                 ", got ", dtype);
  }
  for (const int64_t size : {args.key_dim, args.value_dim}) {
    ffi::require(size >= 1 && size <= kMaxHeadSize, "head sizes must be from 1 to ", kMaxHeadSize,
                 ", got ", size);
  }
  for (const int64_t heads : {args.q_heads, args.k_heads, args.v_heads}) {
    ffi::require(heads >= 1 && args.heads % heads == 0, "q, k and v heads must each divide the ",
                 args.heads, " output heads, got ", heads);
  }
  ffi::require(args.gate_mode >= kLinearGate && args.gate_mode <= kRawGate,
               "gate_mode must be 0, 1 or 2, got ", args.gate_mode);
  ffi::require(args.gate_mode != kRawGate || (args.a_log.present && args.dt_bias.present),
               "raw gates need a_log and dt_bias");
  ffi::require(args.checkpoint_every >= 0, "checkpoint_every must not be negative, got ",
               args.checkpoint_every);
  ffi::require(args.checkpoint_every == 0 || args.checkpoint_starts >= args.sequences,
               "checkpoint_cu_starts must have at least ", args.sequences, " entries, got ",
               args.checkpoint_starts);
}

// The sequences that have work to do, and the token range that all sequences span.
struct Batch {
  std::vector<Sequence> sequences;
  int64_t begin;
  int64_t end;
};

// Offsets count as their running maximum within [0, tokens], so sequences never overlap.
inline Batch read_batch(const Args& args) {
  const int64_t begin = std::clamp<int64_t>(integer_at(args.cu_seqlens, 0, 0), 0, args.tokens);
  Batch batch{{}, begin, begin};
  for (int64_t index = 0; index < args.sequences; ++index) {
    const int64_t offset = integer_at(args.cu_seqlens, index + 1, args.tokens);
    const int64_t end = std::clamp(offset, batch.end, args.tokens);
    if (end > batch.end || args.write_empty) batch.sequences.push_back({index, batch.end, end});
    batch.end = end;
  }
  return batch;
}

inline void zero_output(const Args& args, int64_t begin, int64_t end) {
  const KeyVector zeros = {};
  for (int64_t token = begin; token < end; ++token) {
    for (int64_t head = 0; head < args.heads; ++head) {
      row_of(args.output, {token, head, 0}, args.value_dim).store(zeros);
    }
  }
}

// Starting a thread takes about as long as this many steps of a strip; moving a strip's state in
// and out takes about as long as that many.
constexpr int64_t kStepsPerThread = 128;
constexpr int64_t kStepsPerStateMove = 24;

inline void run(const Args& args) {
  Batch batch = read_batch(args);
  zero_output(args, 0, batch.begin);
  zero_output(args, batch.end, args.tokens);

  // Longest first, so that no thread is left alone with a long sequence at the end.
  std::sort(batch.sequences.begin(), batch.sequences.end(),
            [](const Sequence& a, const Sequence& b) { return a.length() > b.length(); });

  const int64_t strips = (args.value_dim + kStripChannels - 1) / kStripChannels;
  const int64_t tasks_per_sequence = args.heads * strips;
  const int64_t sequences = batch.sequences.size();
  const int64_t tasks = sequences * tasks_per_sequence;
  const int64_t steps = (batch.end - batch.begin) * tasks_per_sequence + tasks * kStepsPerStateMove;
  const int64_t threads = std::min({args.threads, tasks, steps / kStepsPerThread});

  parallel_for(tasks, threads, [&](int64_t task) {
    const FlushSubnormals flush;
    const int64_t head = task % tasks_per_sequence / strips;
    Task(args, batch.sequences[task / tasks_per_sequence], head, task % strips * kStripChannels)
        .run();
  });
}

}  // namespace gdn::cpu

namespace gdn {

inline void launch(const Args& args, DLDevice) {
  cpu::check(args);
  cpu::run(args);
}

}  // namespace gdn
