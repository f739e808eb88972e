// Generated from tools/kernels/ptx/fp8.cuh. Do not edit.
// fp8 conversions for the architectures before sm_89, which have no instruction for them. The
// results are the instructions'. Included by ptx/number.cuh, and by the host model's.
#pragma once

#include "ptx/thread.cuh"

namespace ptx {

// kLargest is the code of the largest finite number.
template <int kMantissa, int kBias, uint32_t kLargest>
struct Fp8 {
  static constexpr int kDropped = 23 - kMantissa;
  static constexpr uint32_t kRebias = (127 - kBias) << 23, kInfinity = 0x7f800000;
  // The float whose last place is worth the smallest subnormal: adding it does the rounding.
  static constexpr uint32_t kAlign = kRebias + ((kDropped + 1) << 23);

  DEVICE static uint32_t encode(float x) {
    const uint32_t bits = to_bits(x), magnitude = bits & 0x7fffffff;
    const uint32_t subnormal = to_bits(from_bits(magnitude) + from_bits(kAlign)) - kAlign;
    const uint32_t half = (1u << (kDropped - 1)) - 1 + (magnitude >> kDropped) % 2;
    const uint32_t normal = (magnitude - kRebias + half) >> kDropped;
    const uint32_t code = magnitude < kRebias + (1 << 23) ? subnormal : normal;
    return magnitude > kInfinity ? 0x7f : (code < kLargest ? code : kLargest) | (bits >> 24 & 0x80);
  }

  // Read as a float, the code is too small by the difference of the biases, subnormals included.
  DEVICE static float decode(uint32_t byte) {
    const uint32_t code = byte & 0x7f, special = code > kLargest ? kInfinity : 0;
    const float magnitude = from_bits(code << kDropped) * from_bits(kRebias + (127 << 23));
    return from_bits(to_bits(magnitude) | special | byte >> 7 << 31);
  }
};

template <>
DEVICE uint32_t pack<E4m3>(float x, float y) {
  return Fp8<3, 7, 0x7e>::encode(x) | Fp8<3, 7, 0x7e>::encode(y) << 8;
}

template <>
DEVICE uint32_t pack<E5m2>(float x, float y) {
  return Fp8<2, 15, 0x7b>::encode(x) | Fp8<2, 15, 0x7b>::encode(y) << 8;
}

template <>
DEVICE Float2 unpack<E4m3>(uint32_t pair) {
  return {Fp8<3, 7, 0x7e>::decode(pair), Fp8<3, 7, 0x7e>::decode(pair >> 8)};
}

// e5m2 is the upper half of fp16.
template <>
DEVICE Float2 unpack<E5m2>(uint32_t pair) {
  return unpack<Fp16>((pair & 0xff) << 8 | pair >> 8 << 24);
}

}  // namespace ptx
