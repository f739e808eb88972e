// The small kernels before and after the windows' one: see launch.h.
#pragma once

#include "common/column_sums.cuh"
#include "delta/backward/parameters.h"
#include "delta/backward/zeros.cuh"

namespace delta::backward {

// By one warp.
template <class Args>
DEVICE void list_windows(const Args& args, WindowList& list) {
  Window* const windows = list.windows;
  int count = 0;
  for (SequenceScan<BasicTraits<Args>> scan{args, 0}; !scan.done();) {
    const Sequence own = scan.next();
    const int through = count + warp_running_sum(own.chunks), first = through - own.chunks;
    const int place = own.first_window(kChunk);
    if (own.chunks > 0) windows[first] = {own.begin, lesser(own.length, kChunk), place};
    for (uint32_t lanes = ptx::ballot(own.chunks > 1); lanes; lanes &= lanes - 1) {
      const auto its = [&](int value) { return ptx::shuffle(value, ptx::lowest_bit(lanes)); };
      const int start = its(first), begin = its(own.begin), length = its(own.length);
      const int first_place = its(place);
      for (int nth = 1 + lane_index(); nth < divide_up(length, kChunk); nth += 32) {
        const int done = nth * kChunk;
        windows[start + nth] = {begin + done, lesser(length - done, kChunk), first_place + nth};
      }
    }
    count = ptx::shuffle(through, 31);
  }
  if (lane_index() == 0) list.count = count;
}

// A block is one warp. `zero_gates` takes a row of the rule's own gates.
template <class Args, class Gates>
DEVICE void run_list(const Problem<Args>& problem, Gates zero_gates) {
  const Args& args = problem.args;
  ptx::allow_next_kernel();
  if (ptx::block_index() == 0) list_windows(args, *problem.list);
  ptx::wait_previous_kernel();
  zero_gradients(args, args.key_dim, args.value_dim, [&](uint32_t row) {
    zero_row(args.grad_v, row, args.v_heads, args.value_dim, lane_index(), 32);
    zero_gates(row);
  });
}

// `store_bias` takes a head, which of its biases, and the gradient.
template <class Args, class Store>
DEVICE void run_totals(const Problem<Args>& problem, Store store_bias) {
  const Args& args = problem.args;
  ptx::wait_previous_kernel();
  const int heads = args.heads, biases = heads * problem.biases;
  const Tensor<1>& rates = args.grad_a_log;
  column_sums::add_up(
      problem.decay_sums, problem.list->count, problem.decay_sums_size, [&](int column, float sum) {
        if (column < biases) {
          if (args.grad_dt_bias.present)
            store_bias(column / problem.biases, column % problem.biases, sum);
        } else if (column < biases + heads && rates.present) {
          store_float(rates.data, (column - biases) * rates.stride[0], rates.dtype, sum);
        }
      });
}

}  // namespace delta::backward
