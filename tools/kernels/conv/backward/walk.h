// The backward pass. With d the gradient of a token's sum before the activation:
//
//     dx[t] = the sum over j of tap[last - j] d[t + j]        dtap[last - j] += d[t] x[t - j]
//
// It walks forward, computes d again, and finishes dx three tokens behind. A sequence's initial
// state is the positions before its first token, and its final state the last positions.
#pragma once

#include "common/activation.h"
#include "conv/filter.h"
#include "conv/parts.h"

namespace conv::backward {

constexpr int kFetchedTokens = 8;
constexpr int kSums = kMostTaps + 1;  // the taps' gradients, and then the bias's

template <class Lanes, class Args>
struct Walk {
  using Value = typename Lanes::Value;

  const Args& args;
  Filter<Lanes> filter;
  Value sums[kSums];

  ANYWHERE Walk(const Lanes& lanes, const Args& args) : args(args), filter(lanes, args) {}

  ANYWHERE void take_run(int from, int to) {
    const auto grad_x = filter.lanes.rows(args.grad_x);
    for_each_part(args, from, to, [&](const Part& part) {
      if (part.sequence < 0) return zero_part<Value>(grad_x, part);
      walk<kFetchedTokens>(
          part, [&](int token, const Value& gradient) { grad_x.store(token, gradient); });
    });
  }

  ANYWHERE void take_initial_state(int sequence) {
    const State target = State::in(args.grad_initial_state, sequence);
    if (!is_set(args.has_initial_state, sequence)) return filter.store(target, {});
    const int begin = start_of(args, sequence), from = begin - filter.history();
    const int end = greater(start_of(args, sequence + 1), begin);
    walk<1>({sequence, begin, end, from, begin},
            [&](int at, const Value& gradient) { filter.write(target, at - from, gradient); });
  }

 private:
  // Calls emit(a position of the part, its gradient), and adds the part's tokens to the sums.
  template <int kFetched, class Emit>
  ANYWHERE void walk(const Part& part, Emit emit) {
    const auto x = filter.lanes.rows(args.x), grad_output = filter.lanes.rows(args.grad_output);
    const int first = greater(part.from, part.begin), stop = lesser(part.to + kHistory, part.end);
    const bool has_state = is_set(args.has_initial_state, part.sequence) &&
                           first - part.begin < kHistory && args.initial_state.present;
    Window<Value> window = filter.load(args.initial_state, has_state ? part.sequence : -1);
    window = filter.advance(window, x, part.begin, first);
    Window<Value> pending;

#pragma unroll 1
    for (int start = first; start < stop; start += kFetched) {
      decltype(x.fetch(0)) inputs[kFetched], grads[kFetched];
#pragma unroll
      for (int i = 0; i < kFetched; ++i) {
        const int token = lesser(start + i, stop - 1);
        inputs[i] = x.fetch(token), grads[i] = grad_output.fetch(token);
      }
#pragma unroll
      for (int i = 0; i < kFetched; ++i) {
        const int token = start + i;
        if (token >= stop) break;
        const Value done =
            take(window, pending, x.widen(inputs[i]), x.widen(grads[i]), token < part.to);
        if (token - kHistory >= part.from) emit(token - kHistory, done);
      }
    }

    if (stop == part.end && args.grad_output_state.present) {
      const Window<Value> last = filter.load(args.grad_output_state, part.sequence);
#pragma unroll
      for (int i = 0; i < kHistory; ++i) pending.at[i] = pending.at[i] + last.at[i];
    }
#pragma unroll
    for (int i = 0; i < kHistory; ++i) {
      const int position = stop - kHistory + i;
      if (position >= part.from && position < part.to) emit(position, pending.at[i]);
    }
  }

  // Returns the gradient of the position that leaves the window.
  ANYWHERE Value take(Window<Value>& window, Window<Value>& pending, const Value& x, Value d,
                      bool own) {
    if (filter.silu) {
      const Value total = filter.sum(window, x);
      d = d * silu_slope(total, Lanes::sigmoid(total));
    }
#pragma unroll
    for (int i = 0; i < kHistory; ++i) {
      if (filter.uses(i)) pending.at[i].add_product(filter.taps[i], d);
      if (own) sums[i].add_product(window.at[i], d);
    }
    if (own) sums[kHistory].add_product(x, d), sums[kMostTaps] = sums[kMostTaps] + d;
    const Value done = pending.at[0];
    pending.push(filter.taps[kHistory] * d);
    window.push(x);
    return done;
  }
};

}  // namespace conv::backward
