// Generated from tools/kernels/gdn/backward/cpu/launch.h. Do not edit.
// The CPU launcher of the backward pass: spreads the tasks over threads, then sums over sequences.
//
// No sum depends on which thread ran a task, so neither do the bits.
#pragma once

#include "gdn/backward/cpu/worker.h"

namespace gdn::backward {

// Starting a thread and giving it memory takes about as long as this many chunks.
constexpr int64_t kChunksPerThread = 16;

inline void zero_gradients(const Args& args, int64_t begin, int64_t end) {
  zero_rows(args.grad_q, begin, end, args.q_heads, args.key_dim);
  zero_rows(args.grad_k, begin, end, args.k_heads, args.key_dim);
  zero_rows(args.grad_v, begin, end, args.v_heads, args.value_dim);
  const Floats zeros{};
  for (const Tensor<2>* gate : {&args.grad_g, &args.grad_beta}) {
    for (int64_t token = begin; token < end && gate->present; ++token) {
      for (int64_t head = 0; head < args.heads; ++head) {
        row_of(*gate, {token, head}, 1).store(&zeros);
      }
    }
  }
}

inline void store_total(const Tensor<1>& grad, const Args& args, const std::vector<DecaySums>& sums,
                        double DecaySums::* part) {
  for (int64_t head = 0; head < args.heads && grad.present; ++head) {
    double total = 0;
    for (int64_t i = 0; i < args.sequences; ++i) total += sums[i * args.heads + head].*part;
    const Floats value{static_cast<float>(total)};
    row_of(grad, {head}, 1).store(&value);
  }
}

inline void launch(const Args& args, DLDevice) {
  check_sizes(args, {args.q_heads, args.k_heads, args.v_heads});
  ffi::require(args.k_heads == std::min(args.q_heads, args.v_heads) &&
                   args.heads == std::max(args.q_heads, args.v_heads),
               "k must have the lesser of q's and v's head counts, and the output the greater");
  check_gates(args);

  const std::vector<int64_t> offsets = read_offsets(args.cu_seqlens, args.sequences, args.tokens);
  zero_gradients(args, 0, offsets.front());
  zero_gradients(args, offsets.back(), args.tokens);
  const std::vector<Sequence> sequences = longest_first(offsets, args.grad_initial_state.present);
  const int64_t tasks = sequences.size() * args.k_heads;
  const int64_t chunks = (args.tokens / kChunk + args.sequences) * args.heads;
  const int64_t useful = std::min(args.threads, chunks / kChunksPerThread);
  const int64_t threads = std::min(tasks, std::max<int64_t>(useful, 1));

  // Worker n starts with task n, and no later task is longer. They are made here, since a thread's
  // body must not throw.
  std::vector<Worker> workers;
  workers.reserve(threads);
  for (int64_t n = 0; n < threads; ++n) {
    workers.emplace_back(args, sequences[n / args.k_heads].length());
  }
  std::vector<DecaySums> sums(args.sequences * args.heads);
  std::atomic<int64_t> next{threads};
  parallel_for(threads, threads, [&](int64_t n) {
    const FlushSubnormals flush;
    for (int64_t task = n; task < tasks; task = next++) {
      const Sequence& sequence = sequences[task / args.k_heads];
      workers[n].run(sequence, task % args.k_heads, &sums[sequence.index * args.heads]);
    }
  });
  store_total(args.grad_a_log, args, sums, &DecaySums::a_log);
  store_total(args.grad_dt_bias, args, sums, &DecaySums::dt_bias);
}

}  // namespace gdn::backward
