// Folds a chain on the CPU, a row at a time.
#pragma once

#include "carry/fold/checks.h"
#include "cpu/simd.h"
#include "cpu/threads.h"
#include "generated/carry_fold_cpu_args.h"

namespace carry {

inline void fold_row(const Chain<Args>& chain, int row) {
  const int size = chain.args.key_dim, first = chain.first_step();
  for (int step = first; step < chain.args.steps; ++step) {
    float sums[kMostKeyDim] = {};
    if (const float* added = chain.added(step, row, step == first)) std::copy_n(added, size, sums);
    for (int k = 0; k < size && step > first; ++k) {
      const float* m = chain.row_of(chain.args.transitions, step, k);
      const float factor = chain.result(step, row)[k];
      for (int column = 0; column < size; ++column) sums[column] += factor * m[column];
    }
    std::copy_n(sums, size, chain.result(step + 1, row));
  }
}

inline void launch(const Args& args, DLDevice) {
  check_chain(args);
  cpu::parallel_for(args.heads, args.threads, [&](int64_t head) {
    const cpu::FlushSubnormals flush;
    for (int row = 0; row < args.rows; ++row) fold_row({args, static_cast<int>(head)}, row);
  });
}

}  // namespace carry
