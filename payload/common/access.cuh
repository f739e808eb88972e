// Generated from tools/kernels/common/access.cuh. Do not edit.
// Reading small tensors whose dtype is known only at run time, and warp-wide scans.
#pragma once

#include "common/anywhere.h"
#include "common/divisor.h"
#include "ptx/number.cuh"

// Four floats that move as one.
struct alignas(16) Float4 {
  float of[4];
};

DEVICE int divide_up(uint32_t a, uint32_t b) { return (a + b - 1) / b; }

DEVICE uint32_t divide(uint32_t x, Divisor divisor) {
  return uint64_t{x} * divisor.multiplier >> divisor.shift;
}

// Of |x|, from 1 to below 2.
DEVICE float mantissa(float x) {
  return ptx::from_bits((ptx::to_bits(x) & 0x7fffff) | ptx::to_bits(1.0f));
}

DEVICE int lane_index() { return ptx::thread_index() & 31; }

DEVICE int half_warp() { return lane_index() / 16; }

// The shuffle tells the compiler that the value is the same in every lane.
DEVICE int warp_index() { return ptx::shuffle(ptx::thread_index() / 32, 0); }

DEVICE int element_bytes(DType dtype) {
  if (dtype == DType::kFloat32) return 4;
  return dtype == DType::kBFloat16 || dtype == DType::kFloat16 ? 2 : 1;
}

DEVICE constexpr bool is_bf16(ptx::Bf16) { return true; }
DEVICE constexpr bool is_bf16(ptx::Fp16) { return false; }

// int32 or int64.
DEVICE int64_t load_integer(const Tensor<1>& tensor, int64_t index) {
  return integer_in(tensor.data, tensor.dtype, index * tensor.stride[0]);
}

// The same with no branch, so that several loads can be in flight. It gives `otherwise` if the
// tensor is absent or the value is not `wanted`.
DEVICE int64_t load_integer_or(const Tensor<1>& tensor, uint32_t index, uint32_t otherwise,
                               bool wanted = true) {
  const bool wide = tensor.dtype == DType::kInt64, exists = wanted & tensor.present;
  const char* at = static_cast<const char*>(tensor.data) + index * (tensor.stride[0] << (2 + wide));
  uint32_t low = otherwise, high = 0;
  ptx::load_if<uint32_t>(low, at, exists);
  ptx::load_if<uint32_t>(high, at + 4, exists & wide);
  if (!wide) high = static_cast<int32_t>(low) >> 31;
  return uint64_t{high} << 32 | low;
}

// fp32, bf16 or fp16.
DEVICE float decode(uint32_t bits, DType dtype) {
  const float wide = ptx::from_bits(bits << (dtype == DType::kBFloat16 ? 16 : 0));
  return dtype == DType::kFloat16 ? ptx::unpack<ptx::Fp16>(bits).x : wide;
}

// The bits for `decode`.
DEVICE uint32_t load_float_bits(const void* data, DType dtype, int64_t offset) {
  const bool wide = dtype == DType::kFloat32;
  const char* at = static_cast<const char*>(data) + (offset << (1 + wide));
  uint32_t bits = 0;
  ptx::load_if<uint32_t>(bits, at, wide);
  ptx::load_if<uint16_t>(bits, at, !wide);
  return bits;
}

// The same at offset(0), offset(1) and so on. Above, the load that is predicated off waits for an
// fp32 one. These take a branch instead, and stay in flight together.
template <int kCount, class Offset>
DEVICE void load_float_bits(uint32_t (&bits)[kCount], const void* data, DType dtype,
                            Offset offset) {
  if (dtype == DType::kFloat32) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) bits[i] = static_cast<const uint32_t*>(data)[offset(i)];
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) bits[i] = static_cast<const uint16_t*>(data)[offset(i)];
  }
}

DEVICE uint32_t load_float_bits(const Tensor<1>& tensor, uint32_t index) {
  return load_float_bits(tensor.data, tensor.dtype, index * tensor.stride[0]);
}

DEVICE void store_float(void* data, int64_t index, DType dtype, float value) {
  const uint32_t narrow =
      dtype == DType::kFloat16 ? ptx::pack<ptx::Fp16>(value, 0) : ptx::pack<ptx::Bf16>(value, 0);
  if (dtype == DType::kFloat32) ptx::in_global_memory(static_cast<float*>(data))[index] = value;
  else ptx::in_global_memory(static_cast<uint16_t*>(data))[index] = narrow;
}

// Combines the lanes that differ only in the bits from kLowest to below kEnd. All get the same
// bits.
template <int kLowest, int kEnd, class Combine>
DEVICE float across_lanes(float value, Combine combine) {
#pragma unroll
  for (int bit = kLowest; bit < kEnd; bit *= 2) {
    value = combine(value, ptx::shuffle(value, lane_index() ^ bit));
  }
  return value;
}

template <int kLanes = 32>
DEVICE float sum_over_lanes(float value) {
  return across_lanes<1, kLanes>(value, [](float a, float b) { return a + b; });
}

// Combines each lane's value with those of all lower lanes in its group of kLanes.
template <int kLanes = 32, class Value, class Combine>
DEVICE Value warp_scan(Value value, Combine combine) {
  const int lane = ptx::opaque(lane_index()) % kLanes;
#pragma unroll
  for (int distance = 1; distance < kLanes; distance *= 2) {
    const Value lower = ptx::shuffle_up(value, distance);
    if (lane >= distance) value = combine(lower, value);
  }
  return value;
}

template <int kLanes = 32, class Value>
DEVICE Value warp_running_sum(Value value) {
  return warp_scan<kLanes>(value, [](Value a, Value b) { return a + b; });
}
