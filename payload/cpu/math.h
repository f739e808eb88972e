// Generated from tools/kernels/cpu/math.h. Do not edit.
// Functions of whole vectors.
#pragma once

#include <initializer_list>

#include "cpu/simd.h"

namespace cpu {

inline Floats larger(Floats a, Floats b) { return a < b ? b : a; }

// For x <= 0, to an ulp or two. Results that are not normal become 0, and NaN stays NaN.
inline Floats exp2(Floats x) {
  constexpr float kRounder = 0x1.8p23f + 127;  // leaves the biased exponent in the low bits
  x = larger(x, Floats{} - 127);
  const Floats rounded = x + kRounder;
  const Floats t = (x - (rounded - kRounder)) * 0.693147180559945f;
  Floats series = Floats{} + 1.0f / 5040;
  for (const float term : {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) {
    series = series * t + term;
  }
  return series * from_bits(bits_of(rounded) << 23);
}

inline Floats sigmoid(Floats x) {
  const Floats small = exp2((x < 0 ? x : -x) * 1.4426950408889634f);
  return (x < 0 ? small : Floats{} + 1) / (1 + small);
}

// e^x for x <= 88, to about an ulp. Minus infinity gives 0, and NaN stays.
inline Floats exponential(Floats x) {
  constexpr float kRounder = 0x1.8p23f, kLn2High = 0x1.62e4p-1f, kLn2Low = 0x1.7f7d1cp-20f;
  const Floats bounded = x > 88.0f ? Floats{} + 88.0f : x;
  const Floats shifted = bounded * 1.44269504f + kRounder, whole = shifted - kRounder;
  const Floats rest = bounded - whole * kLn2High - whole * kLn2Low;
  Floats series = Floats{} + 1.0f;
  for (int term = 7; term > 0; --term) series = series * (rest * (1.0f / term)) + 1.0f;
  return x < -87.0f ? Floats{} : series * from_bits((bits_of(shifted) + 127) << 23);
}

// log(1 + e^x), from log(1 + y) = 2 artanh(y / (2 + y)).
inline Floats softplus(Floats x) {
  const Floats small = exponential(x < 0 ? x : -x), z = small / (2 + small);
  Floats series = {};
  for (int term = 15; term > 0; term -= 2) series = series * (z * z) + 2.0f / term;
  return larger(x, Floats{}) + z * series;
}

}  // namespace cpu
