// The unit of work: one strip of one head's state, carried through one sequence.
//
// Nothing in a task depends on the rest of the batch, on the thread that runs it or on the tokens
// still to come. Hence the bits are batch invariant, and a checkpoint equals a final state.
#pragma once

#include <algorithm>

#include "delta/cpu/slots.h"
#include "delta/cpu/strip.h"
#include "gdn/cpu/gates.h"
#include "generated/gdn_cpu_args.h"

namespace gdn::cpu {

class Task {
 public:
  Task(const Args& args, const Sequence& sequence, const StripPlace& place)
      : args_(args),
        sequence_(sequence),
        place_(place),
        q_head_(place.head / (args.heads / args.q_heads)),
        k_head_(place.head / (args.heads / args.k_heads)),
        v_head_(place.head / (args.heads / args.v_heads)),
        slots_(args, sequence.index),
        strip_(place) {}

  void run() {
    slots_.at_start([&](const Tensor<4>& pool, int64_t slot) { strip_.load(pool, slot); });
    if (sequence_.length() > 0) run_tokens();
    slots_.at_end([&](const Tensor<4>& pool, int64_t slot) { strip_.store(pool, slot); });
  }

 private:
  void run_tokens() {
    Gates gates(args_, place_.head);
    KeyVector query, keys[2];
    StripVector value = {}, output;
    const float scale = args_.scale;
    const int64_t last = sequence_.end - 1;

    load_normalised(keys[0], k_row(sequence_.begin), args_.l2norm);
    strip_.recall(keys[0]);
    for (int64_t done = 0; done < sequence_.length(); ++done) {
      const int64_t token = sequence_.begin + done;
      const int gate = done % gates.kTokens;
      if (gate == 0) gates.load(token, std::min<int64_t>(gates.kTokens, sequence_.end - token));
      const int64_t ahead = std::min(token + kPrefetchRows, last);
      q_row(ahead).prefetch();
      k_row(ahead).prefetch();
      v_row(ahead).prefetch();
      output_row(ahead).prefetch();

      KeyVector &key = keys[done % 2], &next_key = keys[1 - done % 2];
      load_normalised(query, q_row(token), args_.l2norm);
      load_normalised(next_key, k_row(std::min(token + 1, last)), args_.l2norm);
      v_row(token).load(value);
      strip_.step(gates.alpha(gate), gates.beta(gate), query, key, next_key, value, output);
      for (int i = 0; i < vectors_for(place_.channels); ++i) output[i] *= scale;
      output_row(token).store(output);
      slots_.after_token([&](const Tensor<4>& pool, int64_t slot) { strip_.store(pool, slot); });
    }
  }

  Row q_row(int64_t token) const { return row_of(args_.q, {token, q_head_, 0}, place_.key_dim); }
  Row k_row(int64_t token) const { return row_of(args_.k, {token, k_head_, 0}, place_.key_dim); }
  Row v_row(int64_t token) const {
    return row_of(args_.v, {token, v_head_, place_.first_channel}, place_.channels);
  }
  Row output_row(int64_t token) const {
    return row_of(args_.output, {token, place_.head, place_.first_channel}, place_.channels);
  }

  const Args& args_;
  Sequence sequence_;
  StripPlace place_;
  int64_t q_head_, k_head_, v_head_;
  Slots<Args> slots_;
  Strip strip_;
};

}  // namespace gdn::cpu
