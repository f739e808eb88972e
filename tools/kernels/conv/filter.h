// The convolution's arithmetic on a few neighbouring channels. The CPU and the kernels share this
// folder's headers, and each brings its own `Lanes`:
//
//   Value                                 a Channels
//   rows(tensor)                          with fetch(token), widen(fetched) and store(token, value)
//   read(data, dtype, offset, stride)     one element of each channel, and `write` likewise
//   sigmoid(value)
#pragma once

#include "common/anywhere.h"

namespace conv {

constexpr int kMostTaps = 4, kHistory = kMostTaps - 1;

template <class Part, int kParts>
struct Channels {
  Part of[kParts] = {};

  template <class Function>
  static ANYWHERE Channels each(Function function) {
    Channels made;
#pragma unroll
    for (int i = 0; i < kParts; ++i) made.of[i] = function(i);
    return made;
  }

  ANYWHERE Channels operator+(const Channels& other) const {
    return each([&](int i) { return of[i] + other.of[i]; });
  }

  ANYWHERE Channels operator-(const Channels& other) const {
    return each([&](int i) { return of[i] - other.of[i]; });
  }

  ANYWHERE Channels operator*(const Channels& other) const {
    return each([&](int i) { return of[i] * other.of[i]; });
  }

  // In one expression, so that every use is fused alike.
  ANYWHERE void add_product(const Channels& a, const Channels& b) {
    *this = each([&](int i) { return of[i] + a.of[i] * b.of[i]; });
  }
};

// The inputs before a token, oldest first. A narrower filter leaves the first ones unused.
template <class Value>
struct Window {
  Value at[kHistory];

  ANYWHERE void push(const Value& newest) { at[0] = at[1], at[1] = at[2], at[2] = newest; }
};

// One state: its channels' entries, at an offset in a tensor whose last two axes they are.
struct State {
  void* data;
  DType dtype;
  int64_t offset, channel_stride, entry_stride;

  template <int kRank>
  static ANYWHERE State of(const Tensor<kRank>& states, int64_t offset) {
    return {states.data, states.dtype, offset, states.stride[kRank - 2], states.stride[kRank - 1]};
  }

  static ANYWHERE State in(const Tensor<3>& pool, int slot) {
    return of(pool, slot * pool.stride[0]);
  }
};

template <class Lanes>
struct Filter {
  using Value = typename Lanes::Value;

  const Lanes& lanes;
  int unused;  // taps and entries of a window
  bool silu;
  Value taps[kMostTaps], bias;

  template <class Args>
  ANYWHERE Filter(const Lanes& lanes, const Args& args)
      : lanes(lanes), unused(kMostTaps - args.width), silu(args.silu) {
#pragma unroll
    for (int i = 0; i < kMostTaps; ++i) taps[i] = read(State::of(args.weight, 0), 0, i);
    if (args.bias.present)
      bias = lanes.read(args.bias.data, args.bias.dtype, 0, args.bias.stride[0]);
  }

  ANYWHERE bool uses(int tap) const { return tap >= 2 || tap >= unused; }
  ANYWHERE int history() const { return kHistory - unused; }

  // A tap or a window's entry, of those from `first` on. An unused place reads the first too: with
  // a branch, each read would wait for the one before.
  ANYWHERE Value read(const State& state, int first, int place) const {
    const int entry = first + greater(place - unused, 0);
    return lanes.read(state.data, state.dtype, state.offset + entry * state.entry_stride,
                      state.channel_stride);
  }

  ANYWHERE void write(const State& state, int entry, const Value& value) const {
    lanes.write(state.data, state.dtype, state.offset + entry * state.entry_stride,
                state.channel_stride, value);
  }

  // From `entry` on. Slot -1 holds zeros.
  ANYWHERE Window<Value> load(const Tensor<3>& pool, int slot, int entry = 0) const {
    Window<Value> window;
    if (slot < 0) return window;
#pragma unroll
    for (int i = 0; i < kHistory; ++i) {
      const Value value = read(State::in(pool, slot), entry, i);
      if (uses(i)) window.at[i] = value;
    }
    return window;
  }

  ANYWHERE void store(const State& state, const Window<Value>& window) const {
#pragma unroll
    for (int i = 0; i < kHistory; ++i) {
      if (uses(i)) write(state, i - unused, window.at[i]);
    }
  }

  // The window before `token`, given the one before its sequence's first token.
  template <class Rows>
  ANYWHERE Window<Value> advance(Window<Value> window, const Rows& x, int begin, int token) const {
#pragma unroll
    for (int back = kHistory; back > 0; --back) {
      if (token - back >= begin) window.push(x.widen(x.fetch(token - back)));
    }
    return window;
  }

  // A tap of zero would let a NaN reach further than the filter does.
  ANYWHERE Value sum(const Window<Value>& window, const Value& x) const {
    Value total = bias;
#pragma unroll
    for (int i = 0; i < kHistory; ++i) {
      if (uses(i)) total.add_product(taps[i], window.at[i]);
    }
    total.add_product(taps[kHistory], x);
    return total;
  }

  // Returns the token's output.
  ANYWHERE Value take(Window<Value>& window, const Value& x) const {
    const Value total = sum(window, x);
    window.push(x);
    return silu ? total * Lanes::sigmoid(total) : total;
  }
};

}  // namespace conv
