// Generated from tools/kernels/attention/backward/launch.h. Do not edit.
// What the CUDA launchers of the backward pass share.
#pragma once

#include "attention/backward/call.h"
#include "attention/batch.h"

namespace attention {

// For a kernel that takes head sizes up to these, and whose jobs keep `job_rows` keys.
template <class Args>
Call checked_call(const Args& args, DType dtype, int64_t widest_keys, int64_t widest_values,
                  int64_t job_rows) {
  using ffi::require;
  check_backward(args, dtype);
  Workspace workspace(args);
  const int32_t head_dim = args.head_dim, value_dim = args.value_dim;
  Call call{checked_batch(args, widest_keys, widest_values),
            workspace.take_schedule(kKeyTiers * args.sequences),
            workspace.take_schedule(args.sequences),
            {args.q, args.grad_q, head_dim},
            {args.k, args.grad_k, head_dim},
            {args.v, args.grad_v, value_dim},
            {args.output, args.grad_output, value_dim},
            args.lse,
            args.grad_lse,
            workspace.take<RowTerms>(args.heads * args.q_tokens)};
  const int64_t parts = args.head_parts;
  require(parts >= 1 && parts <= call.batch.group_heads && args.section_jobs >= 1 &&
              args.section_jobs <= kMaxCount,
          "the plan's division of the heads is out of range");
  require(args.k_tokens / job_rows + args.sequences <= kMaxCount / args.kv_heads / parts &&
              args.k_tokens <= kMaxCount / parts,
          "the batch is too large");
  if (args.one_pass) {
    call.q_panels = widest_keys / kSumColumns;
    call.q_sums = workspace.take<float>(args.heads * args.q_tokens * widest_keys);
  }
  const auto sums = [&](int64_t size) -> Tensor<3> {
    float* data = workspace.take<float>(parts * args.k_tokens * args.kv_heads * size);
    return {data, {args.kv_heads * size, size, 1}, DType::kFloat32, true};
  };
  if (parts > 1) {
    call.k_sums = sums(head_dim);
    call.v_sums = sums(value_dim);
  }
  call.head_parts = parts;
  call.section_jobs = args.section_jobs;
  call.scale = std::clamp(args.scale, 0x1p-126, 0x1p127);
  call.scale_log2 = scale_log2(args.scale);
  return call;
}

inline uint32_t row_blocks(int64_t tokens, int64_t heads) {
  const int64_t blocks = (tokens + kEndRows - 1) / kEndRows * heads;
  ffi::require(blocks < kMaxCount, "the batch is too large");
  return blocks;
}

inline uint32_t prepare_blocks(const Call& call) {
  return 1 + row_blocks(call.batch.q_tokens, call.batch.heads);
}

inline uint32_t finish_blocks(const Call& call) {
  const Batch& batch = call.batch;
  return (call.q_sums ? row_blocks(batch.q_tokens, batch.heads) : 0) +
         (call.head_parts > 1 ? row_blocks(batch.k_tokens, batch.kv_heads) : 0);
}

}  // namespace attention
