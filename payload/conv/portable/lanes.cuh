// Generated from tools/kernels/conv/portable/lanes.cuh. Do not edit.
// A GPU thread's channels, and its task.
#pragma once

#include "common/access.cuh"
#include "common/piece.cuh"
#include "common/sigmoid.cuh"
#include "conv/filter.h"
#include "conv/portable/grid.h"

namespace conv {

template <class Element, int kCount>
struct GpuLanes {
  using Value = Channels<float, kCount>;
  using Stored = Piece<Element, kCount == 1 ? 4 : kCount * sizeof(Element)>;

  struct Rows {
    char* start;
    uint32_t stride;

    DEVICE char* address(uint32_t token) const {
      return ptx::in_global_memory(start) + uint64_t{token} * stride;
    }

    DEVICE Stored fetch(int token) const {
      if constexpr (kCount == 1) return {reinterpret_cast<const Element*>(address(token))->bits};
      else return Stored::load(address(token));
    }

    static DEVICE Value widen(const Stored& fetched) {
      return Value::each([&](int i) { return fetched[i]; });
    }

    DEVICE void store(int token, const Value& value) const {
      const Stored stored = Stored::of([&](int i) { return value.of[i % kCount]; });
      if constexpr (kCount == 1) reinterpret_cast<Element*>(address(token))->bits = stored.words[0];
      else stored.store(address(token));
    }
  };

  int first;

  DEVICE Rows rows(const Tensor<2>& tensor) const {
    return {reinterpret_cast<char*>(static_cast<Element*>(tensor.data) + first),
            static_cast<uint32_t>(tensor.stride[0] * sizeof(Element))};
  }

  DEVICE Value read(void* data, DType dtype, int64_t offset, int64_t stride) const {
    return Value::each([&](int i) {
      return decode(load_float_bits(data, dtype, offset + (first + i) * stride), dtype);
    });
  }

  DEVICE void write(void* data, DType dtype, int64_t offset, int64_t stride,
                    const Value& value) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      store_float(data, offset + (first + i) * stride, dtype, value.of[i]);
    }
  }

  static DEVICE Value sigmoid(const Value& x) {
    return Value::each([&](int i) { return ::sigmoid(x.of[i]); });
  }
};

// Calls on_sequence(lanes, sequence) or on_run(lanes, run, from, to), if the thread has channels.
template <class Element, class Args, class OnSequence, class OnRun>
DEVICE void take_task(const BasicParameters<Args>& p, OnSequence on_sequence, OnRun on_run) {
  const Grid& grid = p.grid;
  const uint32_t block = ptx::block_index(), thread = ptx::thread_index();
  if (block < grid.first_run_block) {
    const int sequence = divide(block, grid.by_sequence);
    const int channel = (block - sequence * grid.sequence_blocks) * kBlockThreads + thread;
    if (channel < p.args.channels) on_sequence(GpuLanes<Element, 1>{channel}, sequence);
    return;
  }
  const int later = block - grid.first_run_block, run = divide(later, grid.by_run);
  const int channel = ((later - run * grid.run_blocks) * kBlockThreads + thread) * kRunChannels;
  const int from = run * p.args.run_tokens;
  const int to = lesser<int>(from + p.args.run_tokens, p.args.tokens);
  if (channel < p.args.channels) on_run(GpuLanes<Element, kRunChannels>{channel}, run, from, to);
}

}  // namespace conv
