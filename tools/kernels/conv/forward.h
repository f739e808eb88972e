// The forward pass, in two kinds of task that write different things.
//
// A sequence's task has all that touches a state: the first W - 1 tokens, checkpoints, the final
// state, and every token in speculation. So a state may be updated in place. A run's task has the
// other tokens of a range, and the padding.
#pragma once

#include "conv/filter.h"
#include "conv/parts.h"
#include "delta/drafts.h"

namespace conv {

constexpr int kFetchedTokens = 8;

template <class Lanes, class Args>
ANYWHERE void take_run(const Lanes& lanes, const Args& args, int from, int to) {
  using Value = typename Lanes::Value;
  const Filter<Lanes> filter(lanes, args);
  const auto x = lanes.rows(args.x), output = lanes.rows(args.output);
  for_each_part(args, from, to, [&](const Part& part) {
    if (part.sequence < 0) return zero_part<Value>(output, part);
    const int first = greater(part.from, part.begin + filter.history());
    if (args.speculates || first >= part.to) return;
    Window<Value> window = filter.advance({}, x, part.begin, first);
#pragma unroll 1
    for (int token = first; token < part.to; token += kFetchedTokens) {
      decltype(x.fetch(0)) fetched[kFetchedTokens];
#pragma unroll
      for (int i = 0; i < kFetchedTokens; ++i) fetched[i] = x.fetch(lesser(token + i, part.to - 1));
#pragma unroll
      for (int i = 0; i < kFetchedTokens; ++i) {
        const Value result = filter.take(window, x.widen(fetched[i]));
        if (token + i < part.to) output.store(token + i, result);
      }
    }
  });
}

template <class Lanes, class Args>
class SequenceTask {
  using Value = typename Lanes::Value;

 public:
  ANYWHERE SequenceTask(const Lanes& lanes, const Args& args, int sequence)
      : args_(args), sequence_(sequence), filter_(lanes, args) {
    const int64_t slot = integer_at(args.state_indices, sequence, sequence);
    begin_ = start_of(args, sequence);
    length_ = greater(start_of(args, sequence + 1) - begin_, 0);
    read_slot_ = delta::checked_slot(args, slot, args.initial_slots);
    write_slot_ = delta::checked_slot(args, integer_at(args.output_state_indices, sequence, slot),
                                      args.output_slots);
  }

  ANYWHERE void run() const {
    if (length_ == 0 && !args_.write_empty) return;
    const int room = args_.state_length - filter_.history() + 1;
    const int accepted = clamped(integer_at(args_.accepted, sequence_, 1), 1, greater(room, 1));
    const int slot = is_set(args_.has_initial_state, sequence_) ? read_slot_ : -1;
    const Window<Value> initial = filter_.load(args_.initial_state, slot, accepted - 1);
    if (args_.speculates) take_drafts(initial);
    else take_prompt(initial);
  }

 private:
  ANYWHERE void finish(const Window<Value>& window) const {
    if (write_slot_ >= 0) filter_.store(State::in(args_.output_state, write_slot_), window);
  }

  ANYWHERE void take_prompt(const Window<Value>& initial) const {
    const auto x = filter_.lanes.rows(args_.x), output = filter_.lanes.rows(args_.output);
    const int own = lesser(length_, filter_.history());
    Window<Value> window = initial;
#pragma unroll 1
    for (int token = begin_; token < begin_ + own; ++token) {
      output.store(token, filter_.take(window, x.widen(x.fetch(token))));
    }
    if (own < length_) window = filter_.advance(initial, x, begin_, begin_ + length_);
    finish(window);

    const int64_t every = args_.checkpoint_every;
    if (every == 0) return;
    const int64_t prefix = greater<int64_t>(integer_at(args_.prefix_lens, sequence_, 0), 0);
    const bool indexed = args_.checkpoint_state_indices.present;
    const uint64_t entries = indexed ? args_.checkpoint_entries : args_.checkpoint_slots;
    uint64_t entry = integer_at(args_.checkpoint_cu_starts, sequence_, 0);
#pragma unroll 1
    for (int64_t count = every - prefix % every; count <= length_; count += every, ++entry) {
      if (entry >= entries) continue;
      const int64_t named = integer_at(args_.checkpoint_state_indices, entry, entry);
      const int slot = delta::checked_slot(args_, named, args_.checkpoint_slots);
      if (slot < 0) continue;
      filter_.store(State::in(args_.checkpoints, slot),
                    filter_.advance(initial, x, begin_, begin_ + count));
    }
  }

  // With counts of accepted tokens a state is long: the window less its oldest entry, and then
  // each token.
  ANYWHERE void take_drafts(const Window<Value>& initial) const {
    const auto x = filter_.lanes.rows(args_.x), output = filter_.lanes.rows(args_.output);
    if (args_.initial_state.present && read_slot_ < 0) {
      return zero_part<Value>(output, {sequence_, 0, 0, begin_, begin_ + length_});
    }
    const bool appends = args_.accepted.present && write_slot_ >= 0;
    const State appended = State::in(args_.output_state, write_slot_);
    const int row = delta::buffer_row(args_, sequence_), kept = filter_.history() - 1;
#pragma unroll
    for (int i = 1; i < kHistory; ++i) {
      if (appends && i > filter_.unused)
        filter_.write(appended, i - 1 - filter_.unused, initial.at[i]);
    }

    Window<Value> window = initial;
#pragma unroll 1
    for (delta::Drafts<Args> drafts(args_, sequence_, length_); !drafts.done();) {
      const delta::Step step = drafts.next();
      if (step.restarts) window = initial;
      Value result;
      if (step.token >= 0) result = filter_.take(window, x.widen(x.fetch(begin_ + step.token)));
      if (step.position < 0) continue;
      output.store(begin_ + step.position, result);
      if (appends && kept + step.position < args_.state_length) {
        filter_.write(appended, kept + step.position, window.at[kHistory - 1]);
      }
      if (step.token >= 0 && row >= 0 && step.position < args_.buffer_steps) {
        const Tensor<4>& buffer = args_.buffer;
        const int64_t offset = row * buffer.stride[0] + step.position * buffer.stride[1];
        filter_.store(State::of(buffer, offset), window);
      }
    }
    if (!args_.accepted.present) finish(window);
  }

  const Args& args_;
  int sequence_, begin_, length_, read_slot_, write_slot_;
  Filter<Lanes> filter_;
};

}  // namespace conv
