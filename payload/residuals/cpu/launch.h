// Generated from tools/kernels/residuals/cpu/launch.h. Do not edit.
// The CPU launcher: gives each thread a run of tokens, then adds up their query gradients in order.
#pragma once

#include "cpu/threads.h"
#include "residuals/cpu/worker.h"

namespace residuals {
namespace cpu {

constexpr int64_t kTokensPerSum = 256;

inline void run(const Args& args) {
  const bool backward = args.grad_out.present;
  const int64_t size = backward ? args.query_count * args.width : 0;
  float* sums = static_cast<float*>(args.workspace.data);
  std::fill_n(sums, args.threads * size, 0.0f);
  // Made here, since a thread's body must not throw.
  std::vector<Worker> workers;
  for (int64_t i = 0; i < args.threads; ++i) workers.emplace_back(args);

  parallel_for(args.threads, args.threads, [&](int64_t part) {
    const FlushSubnormals flush;
    const int64_t end = args.tokens * (part + 1) / args.threads;
    for (int64_t token = args.tokens * part / args.threads; token < end; ++token) {
      workers[part].process(token);
      const bool due = token + 1 == end || (token + 1) % kTokensPerSum == 0;
      if (backward && due) workers[part].flush(sums + part * size);
    }
  });

  for (int64_t q = 0; backward && q < args.query_count; ++q) {
    WideRows total(1, args.width);
    for (int64_t part = 0; part < args.threads; ++part) {
      const float* terms = sums + part * size + q * args.width;
      for (int64_t i = 0; i < args.width; ++i) scalars(total[0])[i] += terms[i];
    }
    row_of(args.grad_queries, {q, 0}, args.width).store(total[0]);
  }
}

}  // namespace cpu

inline void launch(const Args& args, DLDevice) {
  check_call(args);
  ffi::require(args.threads >= 1 && args.threads <= 1 << 16, "the plan cannot have ", args.threads,
               " threads");
  check_workspace(args, args.threads);
  cpu::run(args);
}

}  // namespace residuals
