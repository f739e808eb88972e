// A thread's work, one task at a time: the heads that share one key head, through one sequence.
//
// The forward pass saves nothing. A task first finds the state at the start of each span of tokens.
// It then takes the spans from last to first, each forward for its chunks' states and backward for
// their gradients. The heads take a span in turn, so what they share is summed in a fixed order.
#pragma once

#include "delta/cpu/tasks.h"
#include "gdn/backward/cpu/chunk.h"
#include "gdn/cpu/gates.h"
#include "generated/gdn_backward_cpu_args.h"

namespace gdn::backward {

using namespace gdn::cpu;

constexpr int kSpan = 8 * kChunk;

// One sequence's part of one head's gradients of a_log and dt_bias.
struct DecaySums {
  double a_log = 0, dt_bias = 0;
};

class Worker {
 public:
  // Allocates all that sequences of up to `longest` tokens need.
  Worker(const Args& args, int64_t longest)
      : args_(args),
        group_(args.heads / args.k_heads),
        q_{args.q, args.grad_q, &Chunk::q, args.heads / args.q_heads, args.key_dim, args.l2norm},
        k_{args.k, args.grad_k, &Chunk::k, group_, args.key_dim, args.l2norm},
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

  // `sums` has an entry for each head.
  void run(const Sequence& sequence, int64_t key_head, DecaySums* sums) {
    sequence_ = sequence;
    const int64_t first = key_head * group_, end = first + group_;
    const bool has_state = is_set(args_.has_initial_state, sequence.index);
    for (head_ = first; head_ < end; ++head_) {
      load_state(grad_state(), args_.grad_output_state, true);
      if (sequence.length() == 0) continue;
      load_state(state(0), args_.initial_state, has_state);
      find_states();
    }
    for (int64_t span = spans_in(sequence.length()) - 1; span >= 0; --span) {
      for (head_ = first; head_ < end; ++head_) differentiate(span, sums[head_]);
    }
    for (head_ = first; head_ < end && args_.grad_initial_state.present; ++head_) {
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
    Input Chunk::* input;
    int64_t sharers;  // heads that read one of its heads
    int64_t size;
    bool normalised;
  };

  static int64_t spans_in(int64_t tokens) { return (tokens + kSpan - 1) / kSpan; }

  Matrix& grad_state() { return states_[head_ % group_]; }
  Matrix& state(int64_t span) { return states_[(1 + span) * group_ + head_ % group_]; }

  void find_states() {
    for (int64_t span = 0; span + 1 < spans_in(sequence_.length()); ++span) {
      Matrix& next = state(span + 1);
      std::memcpy(next[0], state(span)[0], sizeof(Floats) * next.size());
      for (int n = 0; n < kSpan / kChunk; ++n) {
        select(span, n);
        load(k_, chunks_[0]);
        load(v_, chunks_[0]);
        load_gates(chunks_[0]);
        rule_.advance(chunks_[0], next);
      }
    }
  }

  void differentiate(int64_t span, DecaySums& sums) {
    const int tokens = std::min<int64_t>(kSpan, sequence_.length() - span * kSpan);
    const int count = (tokens + kChunk - 1) / kChunk;
    for (int n = 0; n < count; ++n) {
      Chunk& chunk = chunks_[n];
      select(span, n);
      for (const Source* source : {&q_, &k_, &v_}) {
        if (head_ % source->sharers > 0) continue;
        load(*source, chunk);
        (chunk.*source->input).grad.clear();
      }
      load_gates(chunk);
      transpose(chunk.state, state(span));
      rule_.advance(chunk, state(span));
    }
    for (int n = count - 1; n >= 0; --n) {
      Chunk& chunk = chunks_[n];
      select(span, n);
      Matrix& grad = chunk.grad_output;
      load_rows(grad, args_.grad_output, head_, args_.value_dim);
      set_scaled(grad[0], args_.scale, grad[0], grad.size());
      rule_.retreat(chunk, grad_state());
      for (const Source* source : {&q_, &k_, &v_}) {
        if ((head_ + 1) % source->sharers == 0) store_gradient(*source, chunk);
      }
      store_gate_gradients(chunk, sums);
    }
  }

  void select(int64_t span, int chunk) {
    first_ = sequence_.begin + span * kSpan + chunk * kChunk;
    count_ = std::min<int64_t>(kChunk, sequence_.end - first_);
  }

  Row state_row(const Tensor<4>& states, int channel) const {
    return row_of(states, {sequence_.index, head_, channel, 0}, args_.key_dim);
  }

  void load_state(Matrix& state, const Tensor<4>& states, bool wanted) {
    if (!states.present || !wanted) return state.clear();
    as_stored_.clear();
    for (int i = 0; i < args_.value_dim; ++i) state_row(states, i).load(as_stored_[i]);
    transpose(state, as_stored_);
  }

  void load_rows(Matrix& rows, const Tensor<3>& tensor, int64_t head, int size) const {
    if (count_ < kChunk) rows.clear();
    for (int i = 0; i < count_; ++i) row_of(tensor, {first_ + i, head, 0}, size).prefetch();
    for (int i = 0; i < count_; ++i) row_of(tensor, {first_ + i, head, 0}, size).load(rows[i]);
  }

  void load(const Source& source, Chunk& chunk) const {
    auto& [rows, grad, reciprocal_norms] = chunk.*source.input;
    load_rows(rows, source.tensor, head_ / source.sharers, source.size);
    for (int i = 0; i < count_ && source.normalised; ++i) {
      reciprocal_norms[i] = reciprocal_norm(rows[i], source.size);
      set_scaled(rows[i], reciprocal_norms[i], rows[i], rows.vectors());
    }
  }

  void store_gradient(const Source& source, Chunk& chunk) const {
    auto& [rows, grad, reciprocal_norms] = chunk.*source.input;
    const int vectors = rows.vectors();
    for (int i = 0; i < count_; ++i) {
      if (source.normalised) {
        add_scaled(grad[i], -dot(rows[i], grad[i], vectors), rows[i], vectors);
        set_scaled(grad[i], reciprocal_norms[i], grad[i], vectors);
      }
      row_of(source.grad, {first_ + i, head_ / source.sharers, 0}, source.size).store(grad[i]);
    }
  }

  Gates<Args> gates() const {
    Gates gates(args_, head_);
    gates.load(first_, count_);
    return gates;
  }

  void load_gates(Chunk& chunk) const {
    const Gates given = gates();
    for (int i = 0; i < kChunk; ++i) {
      chunk.alpha[i] = i < count_ ? given.alpha(i) : 1;
      chunk.beta[i] = i < count_ ? given.beta(i) : 0;
    }
  }

  // Turns the gradients of alpha and beta into those of what the caller gave.
  void store_gate_gradients(Chunk& chunk, DecaySums& sums) const {
    const Gates given = gates();
    if (args_.g.present && args_.grad_g.present) {
      float* grad = scalars(chunk.grad_alpha);
      for (int i = 0; i < count_ && args_.gate_mode != kLinearGate; ++i) {
        const bool erases = chunk.alpha[i] == 0;  // Its other factors may be infinite.
        const float grad_log = chunk.alpha[i] * grad[i];
        grad[i] = erases ? 0 : grad_log * given.log_alpha_slope(i);
        sums.a_log += erases ? 0 : grad_log * given.log_alpha(i);
        sums.dt_bias += grad[i];
      }
      row_of(args_.grad_g, {first_, head_}, count_, 0).store(chunk.grad_alpha);
    }
    if (args_.beta.present && args_.grad_beta.present) {
      for (int i = 0; i < count_; ++i) scalars(chunk.grad_beta)[i] *= given.beta_slope(i);
      row_of(args_.grad_beta, {first_, head_}, count_, 0).store(chunk.grad_beta);
    }
  }

  const Args& args_;
  int64_t group_;
  Source q_, k_, v_;
  Rule rule_;
  Matrix as_stored_;            // a state as [V, K]
  std::vector<Chunk> chunks_;   // of one span
  std::vector<Matrix> states_;  // for each head of the group: G, then S before each span

  // What is being worked on: `count_` tokens from `first_` on.
  Sequence sequence_;
  int64_t head_, first_;
  int count_;
};

}  // namespace gdn::backward
