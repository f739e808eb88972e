// The stored float formats: each widens to fp32 exactly and narrows to nearest, ties to even.
#pragma once

#include "cpu/simd.h"

namespace cpu {

constexpr uint32_t kMagnitudeMask = 0x7fffffff;
constexpr uint32_t kInfinityBits = 0x7f800000;

struct Float32 {
  using Bits = uint32_t;
  using Packed = Words;
  static Floats widen(Words bits) { return from_bits(bits); }
  static Words narrow(Floats values) { return bits_of(values); }
};

struct BFloat16 {
  using Bits = uint16_t;
  using Packed = Halves;
  static Floats widen(Words bits) { return from_bits(bits << 16); }
  static Words narrow(Floats values) {
    const Words bits = bits_of(values);
    const Words rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    return (bits & kMagnitudeMask) > kInfinityBits ? Words{} + 0x7fff : rounded;
  }
};

// A format with a narrower exponent than fp32. Codes from kFirstSpecial on are not finite, and a
// value too large for the format is stored as the code kOverflow.
template <typename BitsType, typename PackedType, int kMantissa, uint32_t kFirstSpecial,
          uint32_t kOverflow>
struct SmallFloat {
  using Bits = BitsType;
  using Packed = PackedType;

  static constexpr int kSignBit = 8 * sizeof(Bits) - 1;
  static constexpr int kBias = (1 << (kSignBit - kMantissa - 1)) - 1;
  static constexpr int kDroppedBits = 23 - kMantissa;
  static constexpr uint32_t kNan = (1u << kSignBit) - 1;
  static constexpr uint32_t kRebias = uint32_t{127 - kBias} << 23;
  static constexpr uint32_t kSmallestNormal = kRebias + (1u << 23);
  // The fp32 number whose last bit is worth one subnormal step of this format. Adding it rounds to
  // such steps, and no fp32 subnormal arises, which the thread would flush.
  static constexpr uint32_t kSubnormalAnchor = kSmallestNormal + (uint32_t{kDroppedBits} << 23);

  static Floats widen(Words bits) {
    const Words anchor = Words{} + kSubnormalAnchor;
    const Words code = bits & kNan;
    const Words normal = (code << kDroppedBits) + kRebias;
    const Words subnormal = bits_of(from_bits(anchor + code) - from_bits(anchor));
    Words magnitude = code < (1u << kMantissa) ? subnormal : normal;
    magnitude = code >= kFirstSpecial ? normal | kInfinityBits : magnitude;
    return from_bits(magnitude | (bits >> kSignBit << 31));
  }

  static Words narrow(Floats values) {
    const Words anchor = Words{} + kSubnormalAnchor;
    const Words magnitude = bits_of(values) & kMagnitudeMask;
    const Words half_step = ((magnitude >> kDroppedBits) & 1) + ((1u << (kDroppedBits - 1)) - 1);
    const Words normal = (magnitude - kRebias + half_step) >> kDroppedBits;
    const Words subnormal = bits_of(from_bits(magnitude) + from_bits(anchor)) - anchor;
    Words code = magnitude < kSmallestNormal ? subnormal : normal;
    code = code > kOverflow ? Words{} + kOverflow : code;
    code = magnitude > kInfinityBits ? Words{} + kNan : code;
    return code | (bits_of(values) >> 31 << kSignBit);
  }
};

// fp16 overflows to infinity; the fp8 formats saturate.
using Float16 = SmallFloat<uint16_t, Halves, 10, 0x7c00, 0x7c00>;
using Float8E4M3 = SmallFloat<uint8_t, Bytes, 3, 0x7f, 0x7e>;
using Float8E5M2 = SmallFloat<uint8_t, Bytes, 2, 0x7c, 0x7b>;

}  // namespace cpu
