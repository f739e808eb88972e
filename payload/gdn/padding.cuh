// Generated from tools/kernels/gdn/padding.cuh. Do not edit.
// Output rows that belong to no sequence are zeroed.
#pragma once

#include "common/access.cuh"
#include "gdn/launch_plan.h"

namespace gdn {

// Rows [begin, end), shared among `threads` threads of every block.
template <class Args>
DEVICE void zero_rows(const Args& args, int begin, int end, int thread, int threads) {
  struct alignas(16) Piece {
    uint32_t words[4];
  };
  constexpr int kPiecesPerHead = kHeadDim * 2 / sizeof(Piece);
  const Tensor<3>& output = args.output;
  const int pieces = args.heads * kPiecesPerHead;
  for (int64_t row = begin + int64_t{ptx::block_index()}; row < end; row += ptx::block_count()) {
    for (int piece = thread; piece < pieces; piece += threads) {
      uint16_t* head = static_cast<uint16_t*>(output.data) + row * output.stride[0] +
                       piece / kPiecesPerHead * output.stride[1];
      reinterpret_cast<Piece*>(head)[piece % kPiecesPerHead] = {};
    }
  }
}

}  // namespace gdn
