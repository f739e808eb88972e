// Moves runs of elements between a caller's tensors, of any dtype and stride, and fp32 vectors.
#pragma once

#include "common/anywhere.h"
#include "cpu/formats.h"
#include "host/ffi.h"

namespace cpu {

template <typename Visitor>
void visit_format(DType dtype, Visitor visitor) {
  switch (dtype) {
    case DType::kBFloat16:
      return visitor(BFloat16{});
    case DType::kFloat16:
      return visitor(Float16{});
    case DType::kFloat8E4M3:
      return visitor(Float8E4M3{});
    case DType::kFloat8E5M2:
      return visitor(Float8E5M2{});
    default:
      return visitor(Float32{});
  }
}

inline int float_bytes(DType dtype) { return ffi::info(dtype).bits / 8; }

// `count` floats of one tensor, `stride` elements apart.
struct Row {
  char* data;
  int64_t stride;
  int count;
  DType dtype;

  // Fills whole vectors: the lanes past `count` become zero.
  void load(Floats* values) const {
    visit_format(dtype, [&](auto format) { load_as<decltype(format)>(values); });
  }

  void store(const Floats* values) const {
    visit_format(dtype, [&](auto format) { store_as<decltype(format)>(values); });
  }

  // GCC takes a function that only prefetches for one with no effect, and drops calls to it.
  [[gnu::always_inline]] void prefetch() const {
    constexpr int kCacheLine = 64;
    if (stride != 1) return;
    const int bytes = count * float_bytes(dtype);
    for (int byte = 0; byte < bytes; byte += kCacheLine) __builtin_prefetch(data + byte);
  }

 private:
  int dense_vectors() const { return stride == 1 ? count / kLanes : 0; }

  template <typename Format>
  [[gnu::noinline]] void load_as(Floats* __restrict values) const {
    typename Format::Packed packed;
    const auto* elements = reinterpret_cast<const typename Format::Bits*>(data);
    int vector = 0;
    for (; vector < dense_vectors(); ++vector) {
      std::memcpy(&packed, elements + vector * kLanes, sizeof(packed));
      values[vector] = Format::widen(__builtin_convertvector(packed, Words));
    }
    for (; vector < vectors_for(count); ++vector) {
      Words bits{};
      for (int lane = 0, at = vector * kLanes; lane < kLanes && at < count; ++lane, ++at) {
        bits[lane] = elements[at * stride];
      }
      values[vector] = Format::widen(bits);
    }
  }

  template <typename Format>
  [[gnu::noinline]] void store_as(const Floats* values) const {
    auto* elements = reinterpret_cast<typename Format::Bits*>(data);
    int vector = 0;
    for (; vector < dense_vectors(); ++vector) {
      const auto packed =
          __builtin_convertvector(Format::narrow(values[vector]), typename Format::Packed);
      std::memcpy(elements + vector * kLanes, &packed, sizeof(packed));
    }
    for (; vector < vectors_for(count); ++vector) {
      const Words bits = Format::narrow(values[vector]);
      for (int lane = 0, at = vector * kLanes; lane < kLanes && at < count; ++lane, ++at) {
        elements[at * stride] = bits[lane];
      }
    }
  }
};

// The `count` elements that start at `index` and run along `axis`.
template <int kRank>
Row row_of(const Tensor<kRank>& tensor, const int64_t (&index)[kRank], int count,
           int axis = kRank - 1) {
  int64_t offset = 0;
  for (int dim = 0; dim < kRank; ++dim) offset += index[dim] * tensor.stride[dim];
  char* data = static_cast<char*>(tensor.data) + offset * float_bytes(tensor.dtype);
  return {data, tensor.stride[axis], count, tensor.dtype};
}

inline float float_at(const Tensor<1>& tensor, int64_t index) {
  Floats value;
  row_of(tensor, {index}, 1).load(&value);
  return value[0];
}

}  // namespace cpu
