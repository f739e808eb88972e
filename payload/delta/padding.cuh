// Generated from tools/kernels/delta/padding.cuh. Do not edit.
// Output rows that belong to no sequence are zeroed.
#pragma once

#include "scheduler/scheduler.cuh"

namespace delta {

using namespace scheduler;

// The rows outside [begin, end).
struct Padding {
  int tokens, begin, end;

  // Calls visit(row) for one block's share.
  template <class Visit>
  DEVICE void for_each_row(int block, int blocks, Visit visit) const {
    const uint32_t inside = end - begin, outside = tokens - inside;
#pragma unroll 1
    for (uint32_t nth = block; nth < outside; nth += blocks) {
      visit(nth < static_cast<uint32_t>(begin) ? nth : nth + inside);
    }
  }
};

// By `threads` threads. The head size is an argument so that it can be a constant.
DEVICE void zero_row(const Tensor<3>& tensor, uint32_t row, int heads, int head_size, int thread,
                     int threads) {
  struct alignas(16) Piece {
    uint32_t words[4];
  };
  const int per_head = head_size * 2 / sizeof(Piece);
#pragma unroll 1
  for (int piece = thread; piece < heads * per_head; piece += threads) {
    uint16_t* head = static_cast<uint16_t*>(tensor.data) + row * tensor.stride[0] +
                     piece / per_head * tensor.stride[1];
    reinterpret_cast<Piece*>(head)[piece % per_head] = {};
  }
}

// The output's padding, shared among `threads` threads of every block of a round.
template <class Args>
DEVICE void zero_rows(const Args& args, int block, int begin, int end, int thread, int threads,
                      int head_size) {
  Padding{static_cast<int>(args.tokens), begin, end}.for_each_row(
      block, args.blocks,
      [&](uint32_t row) { zero_row(args.output, row, args.heads, head_size, thread, threads); });
}

// The rows before the first sequence and after the last, by the planner warp of each block.
template <class Traits>
DEVICE void zero_padding(const Scheduler<Traits>& work, int end_token) {
  const auto& args = work.args;
  const int block = own_block(work.plan, work.place);
  zero_rows(args, block, work.scan().end, end_token, lane_index(), 32, args.value_dim);
}

}  // namespace delta
