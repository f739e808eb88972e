// The unit of work: a few value channels of one head's state, carried through one sequence in fp32.
//
// Tokens go one by one, each in a single sweep over a state that stays in the L1 cache. The sweep
// decays and updates it, reads it with q, and reads what the next token will erase.
#pragma once

#include "delta/cpu/slots.h"
#include "generated/kda_cpu_args.h"
#include "kda/cpu/gates.h"

namespace kda::cpu {

class Task {
 public:
  Task(const Args& args, const Sequence& sequence, const StripPlace& place)
      : args_(args), sequence_(sequence), place_(place), decays_(args, place.head) {}

  void run() {
    Slots<Args> slots(args_, sequence_.index);
    const auto store = [&](const Tensor<4>& pool, int64_t slot) { move_state<true>(pool, slot); };
    std::memset(state_, 0, sizeof(StripVector) * place_.key_dim);
    slots.at_start([&](const Tensor<4>& pool, int64_t slot) { move_state<false>(pool, slot); });

    // The sweep before the first token only reads what that one erases.
    Token tokens[2] = {};
    std::fill_n(scalars(tokens[0].decay), place_.key_dim, 1.0f);
    StripVector update = {}, output;
    Token *current = &tokens[0], *next = &tokens[1];
    for (int64_t at = sequence_.begin; at <= sequence_.end; ++at, std::swap(current, next)) {
      if (at < sequence_.end) load(*next, at);
      sweep(*current, *next, update, output);
      if (at == sequence_.begin) continue;
      values(args_.output, at - 1, args_.heads).store(output);
      slots.after_token(store);
    }
    slots.at_end(store);
  }

 private:
  static constexpr int kSweepVectors = kVectorRegisters / 8;

  struct Token {
    KeyVector query, key, decay, eraser;
    StripVector value;
  };

  Row keys(const Tensor<3>& tensor, int64_t token, int64_t heads) const {
    return row_of(tensor, {token, place_.head * heads / args_.heads, 0}, place_.key_dim);
  }
  Row values(const Tensor<3>& tensor, int64_t token, int64_t heads) const {
    return row_of(tensor, {token, place_.head * heads / args_.heads, place_.first_channel},
                  place_.channels);
  }

  // Also starts to fetch a later token's row.
  void read(Row row, const Tensor<3>& tensor, int64_t at, Floats* into) const {
    row.load(into);
    if (at + kPrefetchRows >= sequence_.end) return;
    row.data += kPrefetchRows * tensor.stride[0] * float_bytes(tensor.dtype);
    row.prefetch();
  }

  // The rows are `count` wide. An absent gate is all ones.
  static void multiply(Floats* row, int count, float factor, const Floats* gate = nullptr) {
    for (int i = 0; i < vectors_for(count); ++i) {
      row[i] = gate ? row[i] * gate[i] * factor : row[i] * factor;
    }
  }

  float norm_factor(const KeyVector& row) const {
    return args_.l2norm ? reciprocal_norm(row, place_.key_dim) : 1;
  }

  void load(Token& token, int64_t at) const {
    const Tensor<3>&g = args_.log_gate, &b = args_.erase_gate, &w = args_.write_gate;
    Floats beta = Floats{} + 1.0f;
    if (args_.beta.present) row_of(args_.beta, {at, place_.head}, 1).load(&beta);
    if (args_.beta.present && args_.beta_is_logit) beta = ::cpu::sigmoid(beta);
    read(keys(args_.q, at, args_.q_heads), args_.q, at, token.query);
    multiply(token.query, place_.key_dim, args_.scale * norm_factor(token.query));
    read(keys(args_.k, at, args_.k_heads), args_.k, at, token.key);
    multiply(token.key, place_.key_dim, norm_factor(token.key));

    if (g.present) read(keys(g, at, args_.heads), g, at, token.decay);
    else std::fill_n(token.decay, vectors_for(place_.key_dim), Floats{});
    decays_.from_gates(token.decay);
    KeyVector gate;
    if (b.present) read(keys(b, at, args_.heads), b, at, gate);
    for (int i = 0; i < vectors_for(place_.key_dim); ++i) {
      token.eraser[i] = token.decay[i] * token.key[i];
      if (b.present && args_.beta_is_logit) gate[i] = ::cpu::sigmoid(gate[i]);
    }
    multiply(token.eraser, place_.key_dim, beta[0], b.present ? gate : nullptr);
    read(values(args_.v, at, args_.v_heads), args_.v, at, token.value);
    if (w.present) read(values(w, at, args_.heads), w, at, gate);
    multiply(token.value, place_.channels, beta[0], w.present ? gate : nullptr);
  }

  // `update` is what this token adds along its key, and becomes what the next one adds.
  void sweep(const Token& token, const Token& next, StripVector& update, StripVector& output) {
    for (int first = 0; first < vectors_for(place_.channels); first += kSweepVectors) {
      Floats added[kSweepVectors], seen[kSweepVectors] = {}, erased[kSweepVectors] = {};
      std::memcpy(added, update + first, sizeof(added));
      Floats* state = state_ + first * place_.key_dim;
      for (int i = 0, rows = place_.key_dim; i < rows; ++i, state += kSweepVectors) {
        const float decay = scalars(token.decay)[i], key = scalars(token.key)[i];
        const float query = scalars(token.query)[i], eraser = scalars(next.eraser)[i];
#pragma GCC unroll 4
        for (int j = 0; j < kSweepVectors; ++j) {
          const Floats element = state[j] = decay * state[j] + key * added[j];
          seen[j] += query * element;
          erased[j] += eraser * element;
        }
      }
#pragma GCC unroll 4
      for (int j = 0; j < kSweepVectors; ++j) {
        output[first + j] = seen[j];
        update[first + j] = next.value[first + j] - erased[j];
      }
    }
  }

  template <bool kStore>
  void move_state(const Tensor<4>& pool, int64_t slot) {
    constexpr int kWidth = kSweepVectors * kLanes;
    KeyVector buffer = {};
    for (int channel = 0; channel < place_.channels; ++channel) {
      const Row row = place_.state_row(pool, slot, channel);
      float* own = scalars(state_) + channel / kWidth * kWidth * place_.key_dim + channel % kWidth;
      if (!kStore) row.load(buffer);
      for (int i = 0; i < place_.key_dim; ++i) {
        if (kStore) scalars(buffer)[i] = own[i * kWidth];
        else own[i * kWidth] = scalars(buffer)[i];
      }
      if (kStore) row.store(buffer);
    }
  }

  Floats state_[kMaxHeadSize * kStripVectors];  // [sweep][key channel][value channel]
  const Args& args_;
  Sequence sequence_;
  StripPlace place_;
  Decays decays_;
};

}  // namespace kda::cpu
