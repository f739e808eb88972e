// Generated from tools/kernels/carry/fold/chain.h. Do not edit.
// A chain of maps S -> S M + N, which the CPU and the GPU fold alike.
//
// Rows are independent. The first V rows of the result are the state that the chain makes of zeros.
// Any further K are the product of the M, so that the result is the map of the whole chain.
// A chain with a `start` is traced instead: the results are the states that enter each map.
#pragma once

#include "common/anywhere.h"

namespace carry {

constexpr int kMostKeyDim = 256;

template <class Args>
struct Chain {
  const Args& args;
  int head;

  ANYWHERE int map_at(int step) const { return args.reverse ? args.maps - 1 - step : step; }

  ANYWHERE bool traced() const { return args.start.data != nullptr; }

  // A map that is not linked begins another sequence, so nothing before it is read.
  ANYWHERE int first_step() const {
    if (traced()) return -1;
    int step = args.steps - 1;
    while (step > 0 && is_set(args.linked, map_at(step))) --step;
    return step;
  }

  ANYWHERE const float* row_of(const Tensor<4>& maps, int step, int row) const {
    return static_cast<const float*>(maps.data) + map_at(step) * maps.stride[0] +
           head * maps.stride[1] + row * maps.stride[2];
  }

  // What a step adds to a row, or null. Step -1 adds the start.
  ANYWHERE const float* added(int step, int row, bool first) const {
    if (step < 0) {
      if (!traced()) return nullptr;
      return static_cast<const float*>(args.start.data) + head * args.start.stride[0] +
             row * args.start.stride[1];
    }
    if (row < args.value_dim) return row_of(args.sums, step, row);
    return first ? row_of(args.transitions, step, row - args.value_dim) : nullptr;
  }

  // Where a row goes once this many steps are done.
  ANYWHERE float* result(int done, int row) const {
    const auto& stride = args.folded.stride;
    return static_cast<float*>(args.folded.data) + (traced() ? map_at(done) : 0) * stride[0] +
           head * stride[1] + row * stride[2];
  }
};

}  // namespace carry
