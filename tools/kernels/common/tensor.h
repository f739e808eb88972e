// The view of a tensor that launchers hand to kernels. Compiles for the host and the device.
#pragma once

#ifdef __CUDACC_RTC__
// NVRTC has no standard headers.
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned int;
using uint64_t = unsigned long;
using uintptr_t = unsigned long;
#else
#include <stddef.h>
#include <stdint.h>
#endif

enum class DType : int32_t {
  kFloat32,
  kBFloat16,
  kFloat16,
  kFloat8E4M3,
  kFloat8E5M2,
  kInt32,
  kInt64,
  kBool,
  kUInt8,
};

// Sizes are not here: tensors share them, so each module's Args holds every size once.
// An absent optional tensor is all zeros. An empty one is present, but its data may be null.
template <int kRank>
struct Tensor {
  void* data;
  int64_t stride[kRank];  // In elements.
  DType dtype;
  bool present;
};
