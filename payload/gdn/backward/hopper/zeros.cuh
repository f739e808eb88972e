// Generated from tools/kernels/gdn/backward/hopper/zeros.cuh. Do not edit.
// The gradients that no window writes, because their inputs have no effect.
#pragma once

#include "delta/padding.cuh"
#include "gdn/backward/hopper/shared.cuh"

namespace gdn::backward {

// By one warp of each block. The reverse scan has done dV's.
DEVICE void zero_padding_gradients(const Args& args) {
  SequenceScan<Traits> sequences{args, 0};
  const int begin = sequences.end;
  while (!sequences.done()) sequences.next();
  const Padding padding{static_cast<int>(args.tokens), begin, sequences.end};
  padding.for_each_row(ptx::block_index(), ptx::block_count(), [&](uint32_t row) {
    zero_row(args.grad_q, row, args.q_heads, kHeadDim, lane_index(), 32);
    zero_row(args.grad_k, row, args.k_heads, kHeadDim, lane_index(), 32);
    const auto zero_gates = [&](const Tensor<2>& gates) {
#pragma unroll 1
      for (int head = lane_index(); gates.present && head < args.heads; head += 32) {
        store_float(gates.data, row * gates.stride[0] + head * gates.stride[1], gates.dtype, 0.0f);
      }
    };
    zero_gates(args.grad_g);
    zero_gates(args.grad_beta);
  });
}

// Likewise for the states that has_initial_state turns off. The launcher has seen that they are
// dense.
DEVICE void zero_unused_states(const Args& args) {
  const Tensor<1>& mask = args.has_initial_state;
  const Tensor<4>& states = args.grad_initial_state;
  if (!mask.present || !states.present) return;
  const int heads = args.heads,
            pieces = kStateElements * element_bytes(states.dtype) / sizeof(Float4);
#pragma unroll 1
  for (int state = ptx::block_index(); state < args.sequences * heads;
       state += ptx::block_count()) {
    if (static_cast<const uint8_t*>(mask.data)[state / heads * mask.stride[0]]) continue;
    Float4* first = static_cast<Float4*>(states.data) + int64_t{state} * pieces;
#pragma unroll 1
    for (int piece = lane_index(); piece < pieces; piece += 32) first[piece] = {};
  }
}

}  // namespace gdn::backward
