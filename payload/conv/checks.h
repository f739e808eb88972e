// Generated from tools/kernels/conv/checks.h. Do not edit.
// What the convolution's launchers check beyond their generated code.
#pragma once

#include <algorithm>

#include "conv/filter.h"
#include "host/ffi.h"

namespace conv {

constexpr int64_t kMostCount = int64_t{1} << 30;

template <class Args>
void check_filter(const Args& args) {
  ffi::require(args.width >= 2 && args.width <= kMostTaps, "the filter must have 2 to ", kMostTaps,
               " taps, got ", args.width);
  ffi::require(args.window == 0 || args.window == args.width - 1, "a state must have ",
               args.width - 1, " entries, got ", args.window);
  ffi::require(std::max({args.tokens, args.sequences, args.channels}) < kMostCount,
               "the call has too many tokens, sequences or channels");
}

template <class Args>
void check_forward(const Args& args) {
  using ffi::require;
  check_filter(args);
  require(args.output.dtype == args.x.dtype, "output must have x's dtype");
  const bool has_states = args.initial_state.present || args.output_state.present;
  require(!has_states || args.state_length >= args.width - 1, "a state must have at least ",
          args.width - 1, " entries, got ", args.state_length);
  require(std::max({args.initial_slots, args.output_slots, args.checkpoint_slots, args.buffer_slots,
                    args.state_length}) < kMostCount,
          "a pool is too large");
  require(args.checkpoint_every >= 0 && args.checkpoint_every < 2 * kMostCount &&
              (args.checkpoint_every == 0 || args.checkpoint_starts >= args.sequences),
          "checkpoints need a positive spacing, and a start for each sequence");
}

template <class Args>
void check_backward(const Args& args) {
  check_filter(args);
  ffi::require(args.grad_output.dtype == args.x.dtype && args.grad_x.dtype == args.x.dtype,
               "the gradients of x and the output must have x's dtype");
}

}  // namespace conv
