// Generated from tools/kernels/delta/backward/zeros.cuh. Do not edit.
// The gradients that no window writes, because their inputs have no effect. One warp of each block
// takes a share.
#pragma once

#include "delta/padding.cuh"

namespace delta::backward {

DEVICE void zero_gates(const Tensor<2>& gates, uint32_t row, int heads) {
#pragma unroll 1
  for (int head = lane_index(); gates.present && head < heads; head += 32) {
    store_float(gates.data, row * gates.stride[0] + head * gates.stride[1], gates.dtype, 0.0f);
  }
}

// Those that has_initial_state turns off. The launcher has seen that they are dense.
template <class Args>
DEVICE void zero_unused_states(const Args& args, int elements) {
  const Tensor<1>& mask = args.has_initial_state;
  const Tensor<4>& states = args.grad_initial_state;
  if (!mask.present || !states.present) return;
  const int heads = args.heads, pieces = elements * element_bytes(states.dtype) / sizeof(Float4);
#pragma unroll 1
  for (int state = ptx::block_index(); state < args.sequences * heads;
       state += ptx::block_count()) {
    if (static_cast<const uint8_t*>(mask.data)[state / heads * mask.stride[0]]) continue;
    Float4* first = static_cast<Float4*>(states.data) + int64_t{state} * pieces;
#pragma unroll 1
    for (int piece = lane_index(); piece < pieces; piece += 32) first[piece] = {};
  }
}

// Those states', and in the rows of no sequence those of q, k and beta, and what `zero_others`
// zeroes. The head sizes are arguments so that they can be constants.
template <class Args, class Others>
DEVICE void zero_gradients(const Args& args, int key_dim, int value_dim, Others zero_others) {
  SequenceScan<BasicTraits<Args>> sequences{args, 0};
  const int begin = sequences.end;
  while (!sequences.done()) sequences.next();
  const Padding padding{static_cast<int>(args.tokens), begin, sequences.end};
  padding.for_each_row(ptx::block_index(), ptx::block_count(), [&](uint32_t row) {
    zero_row(args.grad_q, row, args.q_heads, key_dim, lane_index(), 32);
    zero_row(args.grad_k, row, args.k_heads, key_dim, lane_index(), 32);
    zero_others(row);
    zero_gates(args.grad_beta, row, args.heads);
  });
  zero_unused_states(args, key_dim * value_dim);
}

}  // namespace delta::backward
