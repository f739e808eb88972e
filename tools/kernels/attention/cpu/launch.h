// The CPU launcher: reads the offsets, and spreads the tasks over threads.
#pragma once

#include <vector>

#include "attention/cpu/task.h"
#include "cpu/offsets.h"
#include "cpu/threads.h"

namespace attention::cpu {

// Starting a thread takes about as long as this many products of a query and a key.
constexpr double kPairsPerThread = 16384;

inline void run(const Args& args, int64_t count) {
  const std::vector<int64_t> q = read_offsets(args.cu_seqlens_q, count, args.q_tokens);
  const std::vector<int64_t> k = read_offsets(args.cu_seqlens_k, count, args.k_tokens);
  // The padding is two more sequences, which have no keys.
  std::vector<Sequence> sequences = {{0, q[0], 0, 0}, {q[count], args.q_tokens - q[count], 0, 0}};
  for (int64_t i = 0; i < count; ++i) {
    sequences.push_back({q[i], q[i + 1] - q[i], k[i], k[i + 1] - k[i]});
  }
  // The longest tasks first, so that no thread is left alone with one at the end.
  std::sort(sequences.begin(), sequences.end(),
            [](const Sequence& a, const Sequence& b) { return a.k_length > b.k_length; });

  const int64_t group = args.heads / args.kv_heads;
  std::vector<int64_t> ends;  // of each sequence's tasks
  int64_t tasks = 0;
  double pairs = 0;
  for (const Sequence& sequence : sequences) {
    ends.push_back(tasks +=
                   (sequence.q_length * group + kTaskRows - 1) / kTaskRows * args.kv_heads);
    pairs += 1.0 * sequence.q_length * (sequence.k_length + 1) * args.heads;
  }
  const int64_t threads = std::min<double>(std::min(args.threads, tasks), pairs / kPairsPerThread);

  parallel_for(tasks, threads, [&](int64_t task) {
    const FlushSubnormals flush;
    const auto end = std::upper_bound(ends.begin(), ends.end(), task);
    const int64_t index = *end - 1 - task;
    Task(args, sequences[end - ends.begin()], index % args.kv_heads,
         index / args.kv_heads * kTaskRows)
        .run();
  });
}

}  // namespace attention::cpu

namespace attention {

inline void launch(const Args& args, DLDevice) { cpu::run(args, check_shapes(args, args.q.dtype)); }

}  // namespace attention
