// Generated from tools/kernels/conv/portable/lanes.cuh. Do not edit.
// A GPU thread's channels, and its task.
#pragma once

#include "common/access.cuh"
#include "common/piece.cuh"
#include "common/sigmoid.cuh"
#include "conv/filter.h"
#include "conv/portable/grid.h"

namespace conv {

// A run's thread has neighbouring channels, which it moves as one piece. A sequence's has one from
// each quarter, so that a warp's accesses to a state lie close together in any layout.
template <class Element, bool kSpread>
struct GpuLanes {
  using Value = Channels<float, kThreadChannels>;
  using Stored = Piece<Element, kThreadChannels * sizeof(Element)>;

  struct Rows {
    char* start;
    uint32_t stride;
    int apart;

    DEVICE char* address(uint32_t token) const {
      return ptx::in_global_memory(start) + uint64_t{token} * stride;
    }

    DEVICE uint16_t& element(int token, int i) const {
      return reinterpret_cast<uint16_t*>(address(token))[i * apart];
    }

    DEVICE Stored fetch(int token) const {
      if constexpr (!kSpread) return Stored::load(address(token));
      const auto pair = [&](int i) {
        return element(token, i) | uint32_t{element(token, i + 1)} << 16;
      };
      return {{pair(0), pair(2)}};
    }

    static DEVICE Value widen(const Stored& fetched) {
      return Value::each([&](int i) { return fetched[i]; });
    }

    DEVICE void store(int token, const Value& value) const {
      const Stored stored = Stored::of([&](int i) { return value.of[i]; });
      if constexpr (!kSpread) return stored.store(address(token));
#pragma unroll
      for (int i = 0; i < kThreadChannels; ++i)
        element(token, i) = stored.words[i / 2] >> i % 2 * 16;
    }
  };

  int first, apart = 1;

  DEVICE Rows rows(const Tensor<2>& tensor) const {
    return {reinterpret_cast<char*>(static_cast<Element*>(tensor.data) + first),
            static_cast<uint32_t>(tensor.stride[0] * sizeof(Element)), apart};
  }

  DEVICE Value read(void* data, DType dtype, int64_t offset, int64_t stride) const {
    return Value::each([&](int i) {
      return decode(load_float_bits(data, dtype, offset + (first + i * apart) * stride), dtype);
    });
  }

  DEVICE void write(void* data, DType dtype, int64_t offset, int64_t stride,
                    const Value& value) const {
#pragma unroll
    for (int i = 0; i < kThreadChannels; ++i) {
      store_float(data, offset + (first + i * apart) * stride, dtype, value.of[i]);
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
  const uint32_t block = ptx::block_index(), task = divide(block, grid.by_task);
  const int thread = (block - task * grid.task_blocks) * kBlockThreads + ptx::thread_index();
  const int threads = static_cast<uint32_t>(p.args.channels) / kThreadChannels;
  if (thread >= threads) return;
  if (task < grid.sequences) return on_sequence(GpuLanes<Element, true>{thread, threads}, task);
  const int run = task - grid.sequences, from = run * p.args.run_tokens;
  const int to = lesser<int>(from + p.args.run_tokens, p.args.tokens);
  on_run(GpuLanes<Element, false>{thread * kThreadChannels}, run, from, to);
}

}  // namespace conv
