// Generated from tools/kernels/delta/padding.cuh. Do not edit.
// Output rows that belong to no sequence are zeroed.
#pragma once

#include "scheduler/rounds.cuh"

namespace gdn {

// Rows [begin, end), shared among `threads` threads of every block of a round. The head size is an
// argument so that it can be a constant.
template <class Args>
DEVICE void zero_rows(const Args& args, const LaunchPlan& plan, int begin, int end, int thread,
                      int threads, int head_size = kHeadDim) {
  struct alignas(16) Piece {
    uint32_t words[4];
  };
  const int per_head = head_size * 2 / sizeof(Piece);
  const Tensor<3>& output = args.output;
  const int pieces = args.heads * per_head;
  for (int64_t row = begin + int64_t{own_block(plan)}; row < end; row += args.blocks) {
    for (int piece = thread; piece < pieces; piece += threads) {
      uint16_t* head = static_cast<uint16_t*>(output.data) + row * output.stride[0] +
                       piece / per_head * output.stride[1];
      reinterpret_cast<Piece*>(head)[piece % per_head] = {};
    }
  }
}

}  // namespace gdn
