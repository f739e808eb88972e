// Generated from tools/kernels/common/anywhere.h. Do not edit.
// What the CPU's sources and the kernels both compile.
#pragma once

#include "common/tensor.h"

#ifdef __CUDACC__
#define ANYWHERE __device__ __forceinline__
#else
#define ANYWHERE inline
#endif

template <class Value>
ANYWHERE Value lesser(Value a, Value b) {
  return b < a ? b : a;
}

// A NaN in `a` comes through.
template <class Value>
ANYWHERE Value greater(Value a, Value b) {
  return a < b ? b : a;
}

ANYWHERE int clamped(int64_t value, int64_t low, int64_t high) {
  return lesser(greater(value, low), high);
}

ANYWHERE int64_t integer_in(const void* data, DType dtype, int64_t offset) {
  if (dtype == DType::kInt64) return static_cast<const int64_t*>(data)[offset];
  return static_cast<const int32_t*>(data)[offset];
}

// int32 or int64.
ANYWHERE int64_t integer_at(const Tensor<1>& tensor, int64_t index, int64_t if_absent) {
  return tensor.present ? integer_in(tensor.data, tensor.dtype, index * tensor.stride[0])
                        : if_absent;
}

ANYWHERE int64_t entry_of(const Tensor<2>& table, int64_t row, int64_t column) {
  return integer_in(table.data, table.dtype, row * table.stride[0] + column * table.stride[1]);
}

// A tensor of bools. An absent one is all true.
ANYWHERE bool is_set(const Tensor<1>& flags, int64_t index) {
  return !flags.present || static_cast<const uint8_t*>(flags.data)[index * flags.stride[0]];
}
