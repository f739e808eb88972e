// The host model's ptx/number.cuh.
#pragma once

#include "ptx/thread.cuh"

namespace model {

// A binary floating-point format. Magnitudes above kLargest are infinite or NaN.
template <int kWidth, int kMantissa, int kBias, uint32_t kLargest>
struct Format {
  static constexpr int kDropped = 23 - kMantissa;
  static constexpr uint32_t kSign = 1u << (kWidth - 1), kNan = kSign - 1;
  static constexpr uint32_t kRebias = (127 - kBias) << 23;
  // The float whose last place is worth this format's smallest subnormal.
  static constexpr uint32_t kSubnormalScale = kRebias + ((kDropped + 1) << 23);

  static uint32_t encode(float x) {
    const uint32_t all = bit_cast<uint32_t>(x), magnitude = all & 0x7fffffff;
    if (magnitude > 0x7f800000) return kNan;
    uint32_t code;
    if (magnitude < kRebias + (1 << 23)) {
      const float aligned = bit_cast<float>(magnitude) + bit_cast<float>(kSubnormalScale);
      code = bit_cast<uint32_t>(aligned) - kSubnormalScale;
    } else {
      const uint32_t to_nearest_even = (1u << (kDropped - 1)) - 1 + (magnitude >> kDropped & 1);
      code = (magnitude - kRebias + to_nearest_even) >> kDropped;
    }
    const uint32_t limit = kWidth == 8 ? kLargest : kLargest + 1;  // fp8 saturates
    return (code < limit ? code : limit) | (all >> 31) * kSign;
  }

  static float decode(uint32_t all) {
    if constexpr (kBias == 127) return bit_cast<float>(all << 16);
    const uint32_t code = all & kNan;
    const float scale = bit_cast<float>(kSubnormalScale);
    const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(kSubnormalScale + code) - scale);
    // Masks instead of branches, so that loops over tiles vectorise.
    const uint32_t small = -uint32_t{code < 1u << kMantissa};
    const uint32_t special = -uint32_t{code > kLargest} & 0x7f800000;
    const uint32_t magnitude = (subnormal & small) | (((code << kDropped) + kRebias) & ~small);
    return bit_cast<float>(magnitude | special | (all & kSign) << (32 - kWidth));
  }
};

inline float flush(float x) {
  return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x;
}

}  // namespace model

namespace ptx {

struct Bf16 {
  uint16_t bits;
  using Format = model::Format<16, 7, 127, 0x7f7f>;
};
struct Fp16 {
  uint16_t bits;
  using Format = model::Format<16, 10, 15, 0x7bff>;
};
struct E4m3 {
  uint8_t bits;
  using Format = model::Format<8, 3, 7, 0x7e>;
};
struct E5m2 {
  uint8_t bits;
  using Format = model::Format<8, 2, 15, 0x7b>;
};

struct alignas(8) Float2 {
  float x, y;
};

template <class T>
[[gnu::noinline]] uint32_t pack(float x, float y) {
  return T::Format::encode(x) | T::Format::encode(y) << 8 * sizeof(T);
}

template <class T>
Float2 unpack(uint32_t pair) {
  return {T::Format::decode(pair), T::Format::decode(pair >> 8 * sizeof(T))};
}

// The machine has these, optimised.
extern template uint32_t pack<Bf16>(float, float);
extern template uint32_t pack<Fp16>(float, float);
extern template Float2 unpack<Fp16>(uint32_t);

template <bool kHigh>
uint32_t join_halves(uint32_t x, uint32_t y) {
  return kHigh ? x >> 16 | (y & 0xffff0000) : (x & 0xffff) | y << 16;
}

inline uint32_t add_squares_bf16(uint32_t sums, uint32_t pair) {
  const Float2 sum = unpack<Bf16>(sums), value = unpack<Bf16>(pair);
  return pack<Bf16>(sum.x + value.x * value.x, sum.y + value.y * value.y);
}

inline uint32_t multiply_bf16(uint32_t a, uint32_t b) {
  const Float2 first = unpack<Bf16>(a), second = unpack<Bf16>(b);
  return pack<Bf16>(first.x * second.x, first.y * second.y);
}

inline uint32_t add_bf16(uint32_t a, uint32_t b) {
  const Float2 first = unpack<Bf16>(a), second = unpack<Bf16>(b);
  return pack<Bf16>(first.x + second.x, first.y + second.y);
}

template <int kWhich>
uint32_t add_multiple_fp16(uint32_t sums, uint32_t pair, uint32_t factors) {
  const Float2 sum = unpack<Fp16>(sums), value = unpack<Fp16>(pair);
  const float factor = Fp16::Format::decode(factors >> 16 * kWhich);
  return pack<Fp16>(sum.x + value.x * factor, sum.y + value.y * factor);
}

inline float fresh_copy(float x) { return x; }
inline float magnitude(float x) { return __builtin_fabsf(x); }
inline float floor(float x) { return __builtin_floorf(x); }
inline float maximum(float a, float b) { return a > b || b != b ? a : b; }
inline float minimum(float a, float b) { return a < b || b != b ? a : b; }
inline float maximum_if_positive(float a, float b, float c) {
  const auto larger = [](float x, float y) {
    return model::bit_cast<int32_t>(x) > model::bit_cast<int32_t>(y) ? x : y;
  };
  return larger(larger(a, b), c);
}
inline float maximum_or_nan(float a, float b) { return a > b || a != a ? a : b; }
inline float multiply_add(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline uint32_t to_bits(float x) { return model::bit_cast<uint32_t>(x); }
inline float from_bits(uint32_t bits) { return model::bit_cast<float>(bits); }
inline uint32_t to_tf32(float x) { return x != x ? 0x7fffe000 : (to_bits(x) + 0x1000) & ~0x1fffu; }

inline float exp2(float x) { return model::flush(__builtin_exp2f(x)); }
inline float rsqrt(float x) { return 1 / __builtin_sqrtf(model::flush(x)); }
inline float reciprocal(float x) { return model::flush(1 / model::flush(x)); }
inline float log2(float x) { return __builtin_log2f(model::flush(x)); }

}  // namespace ptx

#if PTX_ARCH < 890
#include "ptx/fp8.cuh"  // the payload's own
#endif
