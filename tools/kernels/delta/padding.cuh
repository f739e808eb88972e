// Output rows that belong to no sequence are zeroed.
#pragma once

#include "scheduler/scheduler.cuh"

namespace delta {

using namespace scheduler;

// The rows outside [begin, end), shared among `threads` threads of every block of a round. The head
// size is an argument so that it can be a constant.
template <class Args>
DEVICE void zero_rows(const Args& args, int block, int begin, int end, int thread, int threads,
                      int head_size) {
  struct alignas(16) Piece {
    uint32_t words[4];
  };
  const int per_head = head_size * 2 / sizeof(Piece);
  const Tensor<3>& output = args.output;
  const int pieces = args.heads * per_head;
  const uint32_t inside = end - begin, outside = args.tokens - inside;
#pragma unroll 1
  for (uint32_t nth = block; nth < outside; nth += args.blocks) {
    const uint32_t row = nth < static_cast<uint32_t>(begin) ? nth : nth + inside;
#pragma unroll 1
    for (int piece = thread; piece < pieces; piece += threads) {
      uint16_t* head = static_cast<uint16_t*>(output.data) + row * output.stride[0] +
                       piece / per_head * output.stride[1];
      reinterpret_cast<Piece*>(head)[piece % per_head] = {};
    }
  }
}

// The rows before the first sequence and after the last, by the planner warp of each block.
template <class Traits>
DEVICE void zero_padding(const Scheduler<Traits>& work, int end_token) {
  const auto& args = work.args;
  const int block = own_block(work.plan, work.place);
  zero_rows(args, block, work.scan().end, end_token, lane_index(), 32, args.value_dim);
}

}  // namespace delta
