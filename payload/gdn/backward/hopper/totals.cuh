// Generated from tools/kernels/gdn/backward/hopper/totals.cuh. Do not edit.
// The sums that cross the windows' jobs. Each has a fixed order.
#pragma once

#include "common/tile.cuh"
#include "gdn/backward/hopper/parameters.h"

namespace gdn::backward {

// A warp for each head sums the blocks' parts.
DEVICE void total_decays(const WindowParameters& parameters) {
  const Args& args = parameters.args;
  constexpr int kWarps = kTotalsThreads / 32;
  for (int head = kWarps * ptx::block_index() + warp_index(); head < args.heads;
       head += kWarps * ptx::block_count()) {
    DecaySums own{};
    for (int block = lane_index(); block < args.window_blocks; block += 32) {
      const DecaySums part = parameters.decay_sums[block * args.heads + head];
      own = {own.a_log + part.a_log, own.dt_bias + part.dt_bias};
    }
    const auto store = [&](const Tensor<1>& tensor, float part) {
      const float total = sum_over_lanes(part);
      if (tensor.present && lane_index() == 0) {
        store_float(tensor.data, head * tensor.stride[0], tensor.dtype, total);
      }
    };
    store(args.grad_a_log, own.a_log);
    store(args.grad_dt_bias, own.dt_bias);
  }
}

// For heads that share a v. A thread takes eight channels.
template <class Element>
DEVICE void total_values(const WindowParameters& parameters) {
  const Args& args = parameters.args;
  constexpr int kPieces = kHeadDim / 8;
  const uint32_t v_heads = args.v_heads, group = args.heads / args.v_heads;
  const int64_t threads = int64_t{kTotalsThreads} * ptx::block_count();
  for (int64_t piece = int64_t{kTotalsThreads} * ptx::block_index() + ptx::thread_index();
       piece < args.tokens * v_heads * kPieces; piece += threads) {
    const uint32_t row = piece / kPieces;
    const auto* parts = static_cast<const Tile::Piece*>(parameters.grad_values_by_head.data) +
                        int64_t{row} * group * kPieces + piece % kPieces;
    float sums[8] = {};
    for (uint32_t member = 0; member < group; ++member) {
      const Tile::Piece part = parts[member * kPieces];
      for (int i = 0; i < 4; ++i) {
        const ptx::Float2 pair = ptx::unpack<Element>(part.pairs[i]);
        sums[2 * i] += pair.x;
        sums[2 * i + 1] += pair.y;
      }
    }
    Tile::Piece total;
    pack_fragment<Element>(total.pairs, sums, 0);
    uint16_t* start = static_cast<uint16_t*>(args.grad_v.data) +
                      row / v_heads * args.grad_v.stride[0] + row % v_heads * args.grad_v.stride[1];
    reinterpret_cast<Tile::Piece*>(start)[piece % kPieces] = total;
  }
}

}  // namespace gdn::backward
