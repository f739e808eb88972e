// Spreads the strips of one side over threads. A strip's results depend on no other strip.
#pragma once

#include <numeric>
#include <vector>

#include "attention/cpu/strip.h"
#include "cpu/threads.h"

namespace attention::cpu {

// Starting a thread takes about as long as this many products of a query and a key.
constexpr double kPairsPerThread = 16384;

enum class Kept { kQueries, kKeys };

// Calls task(the sequence's index, KV head, the strip's first row).
template <class Args, class Task>
void for_each_strip(const Args& args, const std::vector<Sequence>& sequences, Kept kept,
                    const Task& task) {
  const bool queries = kept == Kept::kQueries;
  const auto streamed = [&](int64_t index) {
    return queries ? sequences[index].k_length : sequences[index].q_length;
  };
  // The longest tasks first, so that no thread is left alone with one at the end.
  std::vector<int64_t> order(sequences.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](int64_t a, int64_t b) { return streamed(a) > streamed(b); });

  std::vector<int64_t> ends = {0};  // of each sequence's tasks, after the start of the first
  double pairs = 0;
  for (const int64_t index : order) {
    const Sequence& sequence = sequences[index];
    const Side side = queries ? Side::queries(args, sequence, 0) : Side::keys(args, sequence, 0);
    ends.push_back(ends.back() + (side.rows() + kStripRows - 1) / kStripRows * args.kv_heads);
    const int64_t seen = std::min(sequence.k_length, args.keys_before + args.keys_after + 1);
    pairs += 1.0 * sequence.q_length * (seen + 1) * args.heads;
  }
  const int64_t tasks = ends.back();
  const int64_t threads = std::min<double>(std::min(args.threads, tasks), pairs / kPairsPerThread);

  parallel_for(tasks, threads, [&](int64_t number) {
    const FlushSubnormals flush;
    const auto end = std::upper_bound(ends.begin(), ends.end(), number);
    // Under a causal mask the last queries have the most work, and so have the first keys.
    const int64_t place = queries ? *end - 1 - number : number - end[-1];
    task(order[end - ends.begin() - 1], place % args.kv_heads, place / args.kv_heads * kStripRows);
  });
}

}  // namespace attention::cpu
