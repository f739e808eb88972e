// Generated from tools/kernels/norm/terms.h. Do not edit.
// The gated RMS norm of a row, on floats or vectors of them. With r = rsqrt(mean(x^2) + eps) and
// n = r x:
//
//     y = n w f(g)      dg = dy n w f'(g)      dw += dy n f(g)
//     dn = dy w f(g)    dx = r (dn - n mean(dn n))
#pragma once

#include "common/activation.h"

namespace gated_norm {

// f(g) and f'(g), from s = sigmoid(g).
template <class Value>
struct Gate {
  Value value, slope;

  ANYWHERE Gate(const Value& g, const Value& s, bool silu)
      : value(silu ? g * s : s), slope(silu ? silu_slope(g, s) : s - s * s) {}
};

// dx, from dn and the row's mean of dn x.
template <class Value>
ANYWHERE Value input_gradient(const Value& x, const Value& grad_normed, float r, float mean) {
  return r * grad_normed - (r * (r * (r * mean))) * x;
}

}  // namespace gated_norm
