// Generated from tools/kernels/attention/cpu/launch.h. Do not edit.
// The CPU launcher of the forward pass.
#pragma once

#include "attention/cpu/schedule.h"
#include "attention/cpu/task.h"

namespace attention {

inline void launch(const Args& args, DLDevice) {
  check_forward(args, args.q.dtype);
  std::vector<cpu::Sequence> sequences = cpu::read_sequences(args);
  for (int64_t i = 0; i < args.sequences; ++i) {
    int64_t& keys = sequences[i].k_length;
    if (args.block_table.present) keys = args.table_width * args.page_size;
    keys = clamped(integer_at(args.seqused_k, i, keys), 0, keys);
  }
  cpu::for_each_strip(args, sequences, cpu::Kept::kQueries,
                      [&](int64_t index, int64_t kv_head, int64_t first_row) {
                        cpu::Task(args, sequences[index], index, kv_head, first_row).run();
                      });
}

}  // namespace attention
