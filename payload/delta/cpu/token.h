// Generated from tools/kernels/delta/cpu/token.h. Do not edit.
// One token of decode or speculation, from inputs of shape [batch, tokens, heads, ...].
#pragma once

#include "delta/cpu/gate_math.h"
#include "delta/cpu/strip.h"

namespace delta::cpu {

inline Row values_of(const Tensor<4>& tensor, int64_t batch, int64_t token,
                     const StripPlace& place) {
  return row_of(tensor, {batch, token, place.head, place.first_channel}, place.channels);
}

template <class Args>
struct Token {
  const Args& args;
  int64_t batch, index;
  const StripPlace& place;

  float gate(const Tensor<3>& tensor) const {
    Floats value;
    row_of(tensor, {batch, index, place.head}, 1).load(&value);
    return value[0];
  }

  void take(Strip& strip, StripVector& output, float alpha, float beta) const {
    const int64_t head = place.head / (args.heads / args.key_heads);
    KeyVector query, key;
    StripVector value = {};
    load_normalised(query, row_of(args.q, {batch, index, head, 0}, place.key_dim), args.l2norm);
    load_normalised(key, row_of(args.k, {batch, index, head, 0}, place.key_dim), args.l2norm);
    values_of(args.v, batch, index, place).load(value);
    strip.recall(key);
    strip.step(alpha, beta, query, key, key, value, output);
    const float scale = args.scale;
    for (int i = 0; i < vectors_for(place.channels); ++i) output[i] *= scale;
  }
};

}  // namespace delta::cpu
