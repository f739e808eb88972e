// Generated from tools/kernels/attention/backward/cpu/launch.h. Do not edit.
// The CPU launcher of the backward pass.
#pragma once

#include "attention/backward/cpu/tasks.h"
#include "attention/cpu/schedule.h"

namespace attention::backward {

inline void launch(const Args& args, DLDevice) {
  check_backward(args, args.q.dtype);
  const std::vector<Sequence> sequences = read_sequences(args);
  std::vector<float> deltas(args.q_tokens * args.heads);
  for_each_strip(args, sequences, Kept::kQueries, [&](int64_t index, int64_t kv_head, int64_t row) {
    QueryTask(args, sequences[index], kv_head, deltas.data()).run(row);
  });
  for_each_strip(args, sequences, Kept::kKeys, [&](int64_t index, int64_t kv_head, int64_t row) {
    KeyTask(args, sequences[index], kv_head, deltas.data()).run(row);
  });
}

}  // namespace attention::backward
