// Generated from tools/kernels/delta/steps/rounding.h. Do not edit.
// Stochastic rounding to bf16 or fp16. It leaves a float that narrows exactly.
//
// The noise depends on the seed plus the step's position, and on the element's place in the state.
// So it follows neither the slot, nor the batch, nor how a kernel divides the work.
#pragma once

#include "common/anywhere.h"

namespace delta::steps {

class Rounding {
 public:
  ANYWHERE Rounding(int64_t seed, int position, DType dtype) : half_(dtype == DType::kFloat16) {
    const uint64_t sum = static_cast<uint64_t>(seed) + position;
    key_ = scrambled(scrambled((sum >> 32) + 1) + sum);
  }

  // Takes and returns a float's bits. Rows count through all heads.
  ANYWHERE uint32_t operator()(uint32_t bits, uint32_t row, uint32_t column) const {
    constexpr int kLeastNormalHalf = 127 - 14;
    const int exponent = bits >> 23 & 0xff;
    const int dropped = half_ ? 13 + greater(kLeastNormalHalf - exponent, 0) : 16;
    const uint32_t mask = (1u << (exponent == 0xff || dropped > 23 ? 0 : dropped)) - 1;
    return (bits + (scrambled(key_ ^ (row << 8 | column)) & mask)) & ~mask;
  }

 private:
  // Odd multipliers: the fractions of the golden ratio and of the root of 2.
  static ANYWHERE uint32_t scrambled(uint32_t x) {
    x *= 0x9e3779b9u;
    x = (x ^ x >> 15) * 0x6a09e667u;
    x = (x ^ x >> 14) * 0x9e3779b9u;
    return x ^ x >> 16;
  }

  uint32_t key_;
  bool half_;
};

}  // namespace delta::steps
