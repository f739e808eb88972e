// What the launchers of decode and speculation check and prepare alike.
#pragma once

#include <algorithm>

#include "delta/steps/layout.h"
#include "host/ffi.h"

namespace delta::steps {

// For a step of several tokens. Returns the count of sequences.
template <class Args>
int64_t check_tables(const Args& args) {
  using ffi::require;
  const int64_t sequences = args.starts.present ? args.offsets - 1 : args.batch;
  require(sequences >= 0 && (!args.starts.present || args.batch == 1),
          "a ragged call has one batch, and at least one offset");
  require(std::max({sequences, args.tokens, args.slots, args.buffer_slots}) < int64_t{1} << 30,
          "the call has too many sequences, tokens or slots");
  bool indexed = args.step_slots.present || args.parents.present || args.path.present;
  for (const auto* x : {&args.read_slots, &args.write_slots, &args.buffer_rows, &args.accepted,
                        &args.counts, &args.seeds}) {
    indexed |= x->present;
  }
  require(!indexed || args.sequences == sequences, "the indices are for ", args.sequences,
          " sequences, but there are ", sequences);
  require(args.k.dtype == args.q.dtype && args.v.dtype == args.q.dtype &&
              (!args.output.present || args.output.dtype == args.q.dtype ||
               args.output.dtype == DType::kFloat32),
          "k and v must have q's dtype, and output that or float32");
  require(
      !args.buffer.present || (args.buffer.dtype == args.state.dtype && !args.step_slots.present),
      "a buffer has the pool's dtype, and excludes slots for each step");
  return sequences;
}

// For CUDA.
template <class Args>
void check_sizes(const Args& args, int64_t sequences) {
  using ffi::require;
  for (const int64_t size : {args.key_dim, args.value_dim}) {
    require(size > 0 && size <= kMostHeadSize && size % 32 == 0,
            "head sizes must be multiples of 32 up to 256, got ", size);
  }
  require(args.key_heads > 0 && args.heads > 0 && args.heads % args.key_heads == 0, args.key_heads,
          " key heads do not divide ", args.heads);
  require(sequences <= (1 << 25) / args.heads, "the batch is too large");
  require(args.slots < int64_t{1} << 31, "the state pool has too many slots");
}

template <int kRank>
int64_t byte_stride(const Tensor<kRank>& tensor, int axis) {
  return tensor.stride[axis] * (ffi::info(tensor.dtype).bits / 8);
}

// Of the first axis and the last three.
template <int kRank>
Pool view_pool(const Tensor<kRank>& states) {
  const auto stride = [&](int axis) { return byte_stride(states, axis ? kRank - 4 + axis : 0); };
  return {
      static_cast<char*>(states.data), stride(0), stride(1), stride(2), stride(3), states.dtype};
}

// Whether its rows of 128 are contiguous, follow each other and are aligned to 16 bytes.
inline bool is_dense(const Pool& pool) {
  const int bytes = ffi::info(pool.dtype).bits / 8;
  const uintptr_t base = reinterpret_cast<uintptr_t>(pool.data);
  return pool.column_stride == bytes && pool.row_stride == kHeadSize * bytes &&
         (base | pool.slot_stride | pool.head_stride) % 16 == 0;
}

}  // namespace delta::steps
