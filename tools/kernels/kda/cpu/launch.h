// The CPU launcher for per-channel gates. The checks, sequences and padding are GDN's.
#pragma once

#include "gdn/prefill/cpu/launch.h"
#include "kda/cpu/task.h"

namespace kda {

// As much of the call as those three look at.
inline gdn::Args outline(const Args& args) {
  gdn::Args call{};
  call.q = args.q, call.k = args.k, call.v = args.v, call.output = args.output;
  call.q_heads = args.q_heads, call.k_heads = args.k_heads, call.v_heads = args.v_heads;
  call.heads = args.heads, call.key_dim = args.key_dim, call.value_dim = args.value_dim;
  call.tokens = args.tokens, call.sequences = args.sequences;
  call.cu_seqlens = args.cu_seqlens, call.write_empty = args.write_empty;
  return call;
}

inline void launch(const Args& args, DLDevice) {
  using namespace gdn::cpu;
  const gdn::Args call = outline(args);
  check(call);
  Batch batch = read_batch(call);
  zero_output(call, 0, batch.begin);
  zero_output(call, batch.end, args.tokens);

  std::vector<Sequence>& longest_first = batch.sequences;
  std::sort(longest_first.begin(), longest_first.end(),
            [](const Sequence& a, const Sequence& b) { return a.length() > b.length(); });
  const int64_t strips = (args.value_dim + kStripChannels - 1) / kStripChannels;
  const int64_t each = args.heads * strips, tasks = each * longest_first.size();
  const int64_t sweeps = (batch.end - batch.begin) * each + tasks * kStepsPerStateMove;
  parallel_for(tasks, std::min({args.threads, tasks, sweeps / kStepsPerThread}), [&](int64_t task) {
    const FlushSubnormals flush;
    const int64_t head = task % each / strips, channel = task % strips * kStripChannels;
    cpu::Task(args, longest_first[task / each], head, channel).run();
  });
}

}  // namespace kda
