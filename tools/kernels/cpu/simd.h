// Vectors as wide as the instruction set that the loader compiles for, on x86-64 and Arm alike.
#pragma once

#include <cstdint>
#include <cstring>

namespace cpu {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kVectorRegisters = 32;
#else
constexpr int kVectorRegisters = 16;
#endif

// may_alias, since rows of vectors are also read and written as single floats.
using Floats = float __attribute__((vector_size(kLanes * 4), may_alias));
using Words = uint32_t __attribute__((vector_size(kLanes * 4)));
using Halves = uint16_t __attribute__((vector_size(kLanes * 2)));
using Bytes = uint8_t __attribute__((vector_size(kLanes)));

constexpr int vectors_for(int count) { return (count + kLanes - 1) / kLanes; }

inline Words bits_of(Floats values) { return reinterpret_cast<Words>(values); }
inline Floats from_bits(Words bits) { return reinterpret_cast<Floats>(bits); }
inline float* scalars(Floats* vectors) { return reinterpret_cast<float*>(vectors); }
inline const float* scalars(const Floats* vectors) {
  return reinterpret_cast<const float*>(vectors);
}

inline float sum_lanes(Floats values) {
  float sum = 0;
  for (int lane = 0; lane < kLanes; ++lane) sum += values[lane];
  return sum;
}

// Treats subnormal floats as zero on this thread, for the life of the object. A decaying state
// passes through them, and many processors take a hundred cycles over each.
class FlushSubnormals {
 public:
  FlushSubnormals() : saved_(control()) { set_control(saved_ | kFlushBits); }
  ~FlushSubnormals() { set_control(saved_); }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;

 private:
#if defined(__x86_64__)
  using Control = uint32_t;
  static constexpr Control kFlushBits = 0x8040;  // MXCSR.FTZ and MXCSR.DAZ
  static Control control() { return __builtin_ia32_stmxcsr(); }
  static void set_control(Control value) { __builtin_ia32_ldmxcsr(value); }
#elif defined(__aarch64__)
  using Control = uint64_t;
  static constexpr Control kFlushBits = 1 << 24;  // FPCR.FZ
  static Control control() {
    Control value;
    __asm__ volatile("mrs %0, fpcr" : "=r"(value));
    return value;
  }
  static void set_control(Control value) { __asm__ volatile("msr fpcr, %0" ::"r"(value)); }
#else
  using Control = int;
  static constexpr Control kFlushBits = 0;
  static Control control() { return 0; }
  static void set_control(Control) {}
#endif

  Control saved_;
};

}  // namespace cpu
