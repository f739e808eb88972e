// Generated from tools/kernels/delta/backward/cpu/worker.h. Do not edit.
// A thread's work, one task at a time: the heads that share a q, k or v, through one sequence.
//
// The forward pass saves nothing. A task first finds the state at the start of each span of tokens.
// It then takes the spans from last to first, each forward for its chunks' states and backward for
// their gradients. The heads take a span in turn, so what they share is summed in a fixed order.
#pragma once

#include "delta/backward/cpu/chunk.h"
#include "delta/backward/groups.h"
#include "delta/cpu/gate_math.h"
#include "delta/cpu/tasks.h"

namespace delta::backward::cpu {

using namespace delta::cpu;

constexpr int kSpan = 8 * kChunk;

// A `Rule` has a Chunk, advances a state through one and retreats its gradient. `Gates` loads a
// chunk's gates and stores their gradients.
template <class Args, class Rule, class Gates>
class Worker {
  using Chunk = typename Rule::Chunk;

 public:
  // Allocates all that sequences of up to `longest` tokens need.
  Worker(const Args& args, int64_t longest)
      : args_(args),
        group_(args.heads / groups_of(args)),
        q_{args.q, args.grad_q, &Chunk::q, args.heads / args.q_heads, args.key_dim, args.l2norm},
        k_{args.k, args.grad_k, &Chunk::k, args.heads / args.k_heads, args.key_dim, args.l2norm},
        v_{args.v, args.grad_v, &Chunk::v, args.heads / args.v_heads, args.value_dim, false},
        rule_(padded(args.key_dim), padded(args.value_dim)),
        as_stored_(padded(args.value_dim), args.key_dim) {
    for (int64_t token = 0; token < std::min<int64_t>(longest, kSpan); token += kChunk) {
      chunks_.emplace_back(args.key_dim, padded(args.value_dim));
    }
    for (int64_t i = 0; i < group_ * (1 + spans_in(longest)); ++i) {
      states_.emplace_back(padded(args.key_dim), args.value_dim);
    }
  }

  // With raw gates, `sums` has the sequence's part of each head's gradients of a_log and dt_bias.
  void run(const Sequence& sequence, int64_t group, double* sums) {
    sequence_ = sequence;
    const int64_t first = group * group_, end = first + group_;
    const bool has_state = is_set(args_.has_initial_state, sequence.index);
    for (at_.head = first; at_.head < end; ++at_.head) {
      load_state(grad_state(), args_.grad_output_state, true);
      if (sequence.length() == 0) continue;
      load_state(state(0), args_.initial_state, has_state);
      find_states();
    }
    for (int64_t span = spans_in(sequence.length()) - 1; span >= 0; --span) {
      for (at_.head = first; at_.head < end; ++at_.head) differentiate(span, sums);
    }
    for (at_.head = first; at_.head < end && args_.grad_initial_state.present; ++at_.head) {
      has_state ? transpose(as_stored_, grad_state()) : as_stored_.clear();
      for (int i = 0; i < args_.value_dim; ++i) {
        state_row(args_.grad_initial_state, i).store(as_stored_[i]);
      }
    }
  }

 private:
  // q, k or v
  struct Source {
    const Tensor<3>&tensor, &grad;
    Input ChunkRows::* input;
    int64_t sharers;  // heads that read one of its heads
    int64_t size;
    bool normalised;
  };

  static int64_t spans_in(int64_t tokens) { return (tokens + kSpan - 1) / kSpan; }

  Matrix& grad_state() { return states_[at_.head % group_]; }
  Matrix& state(int64_t span) { return states_[(1 + span) * group_ + at_.head % group_]; }

  void find_states() {
    for (int64_t span = 0; span + 1 < spans_in(sequence_.length()); ++span) {
      Matrix& next = state(span + 1);
      std::memcpy(next[0], state(span)[0], sizeof(Floats) * next.size());
      for (int n = 0; n < kSpan / kChunk; ++n) {
        select(span, n);
        load(k_, chunks_[0]);
        load(v_, chunks_[0]);
        Gates::load(chunks_[0], args_, at_);
        rule_.advance(chunks_[0], next);
      }
    }
  }

  void differentiate(int64_t span, double* sums) {
    const int tokens = std::min<int64_t>(kSpan, sequence_.length() - span * kSpan);
    const int count = (tokens + kChunk - 1) / kChunk;
    for (int n = 0; n < count; ++n) {
      Chunk& chunk = chunks_[n];
      select(span, n);
      for (const Source* source : {&q_, &k_, &v_}) {
        if (at_.head % source->sharers > 0) continue;
        load(*source, chunk);
        (chunk.*source->input).grad.clear();
      }
      Gates::load(chunk, args_, at_);
      transpose(chunk.state, state(span));
      rule_.advance(chunk, state(span));
    }
    for (int n = count - 1; n >= 0; --n) {
      Chunk& chunk = chunks_[n];
      select(span, n);
      Matrix& grad = chunk.grad_output;
      at_.load(grad, args_.grad_output, at_.head, args_.value_dim);
      set_scaled(grad[0], args_.scale, grad[0], grad.size());
      rule_.retreat(chunk, grad_state());
      for (const Source* source : {&q_, &k_, &v_}) {
        if ((at_.head + 1) % source->sharers == 0) store_gradient(*source, chunk);
      }
      Gates::store_gradients(chunk, args_, at_,
                             sums ? sums + at_.head * (1 + Gates::biases(args_)) : nullptr);
    }
  }

  void select(int64_t span, int chunk) {
    at_.first = sequence_.begin + span * kSpan + chunk * kChunk;
    at_.count = std::min<int64_t>(kChunk, sequence_.end - at_.first);
  }

  Row state_row(const Tensor<4>& states, int channel) const {
    return row_of(states, {sequence_.index, at_.head, channel, 0}, args_.key_dim);
  }

  void load_state(Matrix& state, const Tensor<4>& states, bool wanted) {
    if (!states.present || !wanted) return state.clear();
    as_stored_.clear();
    for (int i = 0; i < args_.value_dim; ++i) state_row(states, i).load(as_stored_[i]);
    transpose(state, as_stored_);
  }

  void load(const Source& source, Chunk& chunk) const {
    auto& [rows, grad, reciprocal_norms] = chunk.*source.input;
    at_.load(rows, source.tensor, at_.head / source.sharers, source.size);
    for (int i = 0; i < at_.count && source.normalised; ++i) {
      reciprocal_norms[i] = reciprocal_norm(rows[i], source.size);
      set_scaled(rows[i], reciprocal_norms[i], rows[i], rows.vectors());
    }
  }

  void store_gradient(const Source& source, Chunk& chunk) const {
    auto& [rows, grad, reciprocal_norms] = chunk.*source.input;
    const int vectors = rows.vectors();
    for (int i = 0; i < at_.count; ++i) {
      if (source.normalised) {
        add_scaled(grad[i], -dot(rows[i], grad[i], vectors), rows[i], vectors);
        set_scaled(grad[i], reciprocal_norms[i], grad[i], vectors);
      }
      row_of(source.grad, {at_.first + i, at_.head / source.sharers, 0}, source.size)
          .store(grad[i]);
    }
  }

  const Args& args_;
  int64_t group_;
  Source q_, k_, v_;
  Rule rule_;
  Matrix as_stored_;            // a state as [V, K]
  std::vector<Chunk> chunks_;   // of one span
  std::vector<Matrix> states_;  // for each head of the group: G, then S before each span

  Sequence sequence_;  // These two are being worked on.
  Place at_;
};

}  // namespace delta::backward::cpu
