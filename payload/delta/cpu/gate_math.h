// Generated from tools/kernels/delta/cpu/gate_math.h. Do not edit.
// The functions behind the fused options, which prefill and decode share.
#pragma once

#include <math.h>

#include "cpu/rows.h"

namespace delta::cpu {

using namespace ::cpu;

// What a head's raw gates have in common.
struct HeadDecay {
  float rate, bias;

  // Past 20 the softplus of x is x to fp32's precision, and expf would soon overflow.
  float log_of_raw_gate(float gate) const {
    const float x = gate + bias;
    return -rate * (x > 20 ? x : log1pf(expf(x)));
  }
};

inline HeadDecay load_head_decay(const Tensor<1>& a_log, const Tensor<1>& dt_bias, int64_t head) {
  return {expf(float_at(a_log, head)), float_at(dt_bias, head)};
}

inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

// Of `count` floats, followed by zeros to the end of their last vector.
inline float reciprocal_norm(const Floats* values, int count) {
  Floats squares{};
  for (int i = 0; i < vectors_for(count); ++i) squares += values[i] * values[i];
  return 1 / sqrtf(sum_lanes(squares) + 1e-6f);
}

// A row of q or k.
inline void load_normalised(Floats* values, const Row& source, bool l2norm) {
  source.load(values);
  if (!l2norm) return;
  const float factor = reciprocal_norm(values, source.count);
  for (int i = 0; i < vectors_for(source.count); ++i) values[i] *= factor;
}

}  // namespace delta::cpu
