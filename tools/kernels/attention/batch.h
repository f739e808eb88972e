// What the CUDA launchers of both passes check and describe alike.
#pragma once

#include "attention/checks.h"
#include "attention/schedule.h"

namespace attention {

// For a kernel that takes head sizes up to these. The keys are packed.
template <class Args>
Batch checked_batch(const Args& args, int64_t widest_keys, int64_t widest_values) {
  using ffi::require;
  require(args.head_dim % 8 == 0 && args.head_dim <= widest_keys,
          "the head size must be a multiple of 8 up to ", widest_keys, ", got ", args.head_dim);
  require(args.value_dim % 8 == 0 && args.value_dim <= widest_values,
          "v's head size must be a multiple of 8 up to ", widest_values, ", got ", args.value_dim);
  require(args.q_tokens / kBandRows + args.sequences <= kMaxCount / args.heads,
          "the batch is too large");
  require(args.blocks >= 1 && args.blocks <= 1 << 16, "the plan has ", args.blocks, " blocks");
  const int64_t key_bytes = (args.head_dim + args.value_dim) * ffi::info(args.q.dtype).bits / 8;
  Batch batch{args.cu_seqlens_q, args.cu_seqlens_k};
  batch.q_tokens = args.q_tokens;
  batch.k_tokens = args.k_tokens;
  batch.sequences = args.sequences;
  batch.heads = args.heads;
  batch.kv_heads = args.kv_heads;
  batch.group_heads = args.heads / args.kv_heads;
  batch.keys_before = args.keys_before;
  batch.keys_after = args.keys_after;
  batch.section_keys = std::clamp<int64_t>(args.section_bytes / key_bytes, 0, kMaxCount);
  return batch;
}

// Hands out the workspace in pieces of whole 16 bytes.
class Workspace {
 public:
  template <class Args>
  explicit Workspace(const Args& args) : data_(args.workspace.data), size_(args.workspace_bytes) {}

  template <class Value>
  Value* take(int64_t count) {
    const int64_t start = used_;
    used_ += (count * sizeof(Value) + 15) / 16 * 16;
    ffi::require(used_ <= size_, "the workspace has ", size_, " bytes, and needs ", used_);
    return reinterpret_cast<Value*>(static_cast<char*>(data_) + start);
  }

  Schedule* take_schedule(int64_t entries) {
    Schedule* schedule = take<Schedule>(1);
    take<Entry>(entries);
    return schedule;
  }

 private:
  void* data_;
  int64_t size_, used_ = 0;
};

}  // namespace attention
