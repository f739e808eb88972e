// SiLU's derivative, for floats and for vectors of them.
#pragma once

#include "common/anywhere.h"

// `s` is sigmoid(x).
template <class Value>
ANYWHERE Value silu_slope(const Value& x, const Value& s) {
  const Value scaled = x * s;
  return s + (scaled - scaled * s);
}
