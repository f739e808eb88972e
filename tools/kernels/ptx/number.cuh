// Narrow floating-point formats, and the fast approximate functions.
//
// No operand here is both read and written. Where CUDA 13.0 copies such an instruction into two
// branches, it can drop the move that gives the operand its value.
#pragma once

#include "ptx/thread.cuh"

namespace ptx {

struct Bf16 {
  uint16_t bits;
};
struct Fp16 {
  uint16_t bits;
};
struct E4m3 {
  uint8_t bits;
};
struct E5m2 {
  uint8_t bits;
};

struct alignas(8) Float2 {
  float x, y;
};

// Two numbers side by side, x in the low bits. Rounds to nearest even; fp8 saturates.
template <class T>
DEVICE uint32_t pack(float x, float y);
template <class T>
DEVICE Float2 unpack(uint32_t pair);

template <>
DEVICE uint32_t pack<Bf16>(float x, float y) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(x), "f"(y));
  return pair;
}

template <>
DEVICE uint32_t pack<Fp16>(float x, float y) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(x), "f"(y));
  return pair;
}

template <>
DEVICE Float2 unpack<Bf16>(uint32_t pair) {
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000u)};
}

template <>
DEVICE Float2 unpack<Fp16>(uint32_t pair) {
  Float2 wide;
  asm("{ .reg .f16 x, y; mov.b32 {x, y}, %2; cvt.f32.f16 %0, x; cvt.f32.f16 %1, y; }"
      : "=f"(wide.x), "=f"(wide.y)
      : "r"(pair));
  return wide;
}

#if PTX_ARCH >= 890
template <>
DEVICE uint32_t pack<E4m3>(float x, float y) {
  uint16_t pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(x), "f"(y));
  return pair;
}

template <>
DEVICE uint32_t pack<E5m2>(float x, float y) {
  uint16_t pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(x), "f"(y));
  return pair;
}

template <>
DEVICE Float2 unpack<E4m3>(uint32_t pair) {
  uint32_t halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<uint16_t>(pair)));
  return unpack<Fp16>(halves);
}

template <>
DEVICE Float2 unpack<E5m2>(uint32_t pair) {
  uint32_t halves;
  asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(halves) : "h"(static_cast<uint16_t>(pair)));
  return unpack<Fp16>(halves);
}
#endif

// The low halves of x and y side by side, or their high halves.
template <bool kHigh>
DEVICE uint32_t join_halves(uint32_t x, uint32_t y) {
  return __byte_perm(x, y, kHigh ? 0x7632 : 0x5410);
}

// sums + pair * pair, side by side in bf16, each rounded once.
DEVICE uint32_t add_squares_bf16(uint32_t sums, uint32_t pair) {
  asm("fma.rn.bf16x2 %0, %1, %1, %2;" : "=r"(sums) : "r"(pair), "r"(sums));
  return sums;
}

// a * b in the same way.
DEVICE uint32_t multiply_bf16(uint32_t a, uint32_t b) {
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(a) : "r"(a), "r"(b), "r"(0x80008000));
  return a;
}

// a + b in the same way. Needs sm_90.
DEVICE uint32_t add_bf16(uint32_t a, uint32_t b) {
  asm("add.rn.bf16x2 %0, %1, %2;" : "=r"(a) : "r"(a), "r"(b));
  return a;
}

// sums + pair * one of the two factors, side by side in fp16, each rounded once.
template <int kWhich>
DEVICE uint32_t add_multiple_fp16(uint32_t sums, uint32_t pair, uint32_t factors) {
  asm("{ .reg .f16 f0, f1; .reg .b32 both; mov.b32 {f0, f1}, %2; mov.b32 both, {f%3, f%3};"
      "  fma.rn.f16x2 %0, both, %1, %4; }"
      : "=r"(sums)
      : "r"(pair), "r"(factors), "n"(kWhich), "r"(sums));
  return sums;
}

// x, in a register of its own that no other instruction constrains.
DEVICE float fresh_copy(float x) {
  float copy;
  asm volatile("mul.rn.f32 %0, %1, 0f3F800000;" : "=f"(copy) : "f"(x));
  return copy;
}

DEVICE float magnitude(float x) { return fabsf(x); }
DEVICE float floor(float x) { return floorf(x); }

// If one is NaN, these give the other.
DEVICE float maximum(float a, float b) { return fmaxf(a, b); }
DEVICE float minimum(float a, float b) { return fminf(a, b); }

// Compares the bits as integers, which is right if any is positive. One instruction from sm_90.
DEVICE float maximum_if_positive(float a, float b, float c) {
  return __int_as_float(max(max(__float_as_int(a), __float_as_int(b)), __float_as_int(c)));
}

DEVICE float maximum_or_nan(float a, float b) {
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(a) : "f"(a), "f"(b));
  return a;
}

// a * b + c, rounded once.
DEVICE float multiply_add(float a, float b, float c) { return __fmaf_rn(a, b, c); }

DEVICE uint32_t to_bits(float x) { return __float_as_uint(x); }
DEVICE float from_bits(uint32_t bits) { return __uint_as_float(bits); }

// Rounds to TF32: nearest, ties away from zero.
DEVICE uint32_t to_tf32(float x) {
  uint32_t rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
  return rounded;
}

// These flush subnormal inputs and results to zero.
DEVICE float exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;
}

DEVICE float log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;
}

DEVICE float rsqrt(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;
}

DEVICE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;
}

}  // namespace ptx

#if PTX_ARCH < 890
#include "ptx/fp8.cuh"
#endif
