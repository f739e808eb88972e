// One token of decode or speculation, from raw inputs of shape [batch, tokens, heads, ...].
#pragma once

#include "delta/cpu/gate_math.h"
#include "delta/cpu/strip.h"

namespace gdn::cpu {

using namespace delta::cpu;

inline Row values_of(const Tensor<4>& tensor, int64_t batch, int64_t token,
                     const StripPlace& place) {
  return row_of(tensor, {batch, token, place.head, place.first_channel}, place.channels);
}

template <class Args>
void take_token(Strip& strip, StripVector& output, const Args& args, int64_t batch, int64_t token,
                const StripPlace& place) {
  auto keys = [&](const Tensor<4>& tensor) {
    const int64_t head = place.head / (args.heads / args.key_heads);
    return row_of(tensor, {batch, token, head, 0}, place.key_dim);
  };
  auto gate = [&](const Tensor<3>& tensor) {
    Floats value;
    row_of(tensor, {batch, token, place.head}, 1).load(&value);
    return value[0];
  };

  KeyVector query, key;
  StripVector value = {};
  load_normalised(query, keys(args.q), args.l2norm);
  load_normalised(key, keys(args.k), args.l2norm);
  values_of(args.v, batch, token, place).load(value);
  const HeadDecay decay = load_head_decay(args.a_log, args.dt_bias, place.head);
  const float alpha = expf(decay.log_of_raw_gate(gate(args.a))), beta = sigmoid(gate(args.b));

  strip.recall(key);
  strip.step(alpha, beta, query, key, key, value, output);
  const float scale = args.scale;
  for (int i = 0; i < vectors_for(place.channels); ++i) output[i] *= scale;
}

}  // namespace gdn::cpu
