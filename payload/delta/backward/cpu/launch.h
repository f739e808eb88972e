// Generated from tools/kernels/delta/backward/cpu/launch.h. Do not edit.
// The CPU launcher of a backward pass: spreads the tasks over threads, then sums over sequences.
//
// No sum depends on which thread ran a task, so neither do the bits.
#pragma once

#include "delta/backward/cpu/worker.h"

namespace delta::backward::cpu {

// Starting a thread and giving it memory takes about as long as this many chunks.
constexpr int64_t kChunksPerThread = 16;

inline void zero_gates(const Tensor<2>& gates, int64_t begin, int64_t end, int64_t heads) {
  const Floats zeros{};
  for (int64_t token = begin; token < end && gates.present; ++token) {
    for (int64_t head = 0; head < heads; ++head) row_of(gates, {token, head}, 1).store(&zeros);
  }
}

// `sums` has, for each sequence and head, a_log's gradient and then those of the biases.
template <class Gates, class Args>
void store_totals(const Args& args, const std::vector<double>& sums) {
  const int64_t size = 1 + Gates::biases(args);
  for (int64_t head = 0; head < args.heads; ++head) {
    const auto total = [&](int64_t column) -> float {
      double sum = 0;
      for (int64_t i = 0; i < args.sequences; ++i)
        sum += sums[(i * args.heads + head) * size + column];
      return sum;
    };
    KeyVector totals = {{total(0)}};
    if (args.grad_a_log.present) row_of(args.grad_a_log, {head}, 1).store(totals);
    for (int64_t column = 1; column < size; ++column) scalars(totals)[column - 1] = total(column);
    if (args.grad_dt_bias.present) Gates::grad_biases(args, head).store(totals);
  }
}

template <class Rule, class Gates, class Args>
void run_backward(const Args& args) {
  check_sizes(args, {args.q_heads, args.k_heads, args.v_heads});
  check_groups(args);
  const int64_t groups = groups_of(args);

  const std::vector<int64_t> offsets = read_offsets(args.cu_seqlens, args.sequences, args.tokens);
  const auto zero = [&](int64_t begin, int64_t end) {
    zero_rows(args.grad_q, begin, end, args.q_heads, args.key_dim);
    zero_rows(args.grad_k, begin, end, args.k_heads, args.key_dim);
    zero_rows(args.grad_v, begin, end, args.v_heads, args.value_dim);
    zero_gates(args.grad_beta, begin, end, args.heads);
    Gates::zero_gradients(args, begin, end);
  };
  zero(0, offsets.front());
  zero(offsets.back(), args.tokens);
  const std::vector<Sequence> sequences = longest_first(offsets, args.grad_initial_state.present);
  const int64_t tasks = sequences.size() * groups;
  const int64_t chunks = (args.tokens / kChunk + args.sequences) * args.heads;
  const int64_t useful = std::min(args.threads, chunks / kChunksPerThread);
  const int64_t threads = std::min(tasks, std::max<int64_t>(useful, 1));

  // Worker n starts with task n, and no later task is longer. They are made here, since a thread's
  // body must not throw.
  std::vector<Worker<Args, Rule, Gates>> workers;
  workers.reserve(threads);
  for (int64_t n = 0; n < threads; ++n) workers.emplace_back(args, sequences[n / groups].length());
  const int64_t sums_size = args.a_log.present ? args.heads * (1 + Gates::biases(args)) : 0;
  std::vector<double> sums(args.sequences * sums_size);
  std::atomic<int64_t> next{threads};
  parallel_for(threads, threads, [&](int64_t n) {
    const FlushSubnormals flush;
    for (int64_t task = n; task < tasks; task = next++) {
      const Sequence& sequence = sequences[task / groups];
      double* const own = sums_size ? &sums[sequence.index * sums_size] : nullptr;
      workers[n].run(sequence, task % groups, own);
    }
  });
  if (args.a_log.present) store_totals<Gates>(args, sums);
}

}  // namespace delta::backward::cpu
