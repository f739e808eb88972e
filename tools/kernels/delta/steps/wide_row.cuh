// A row of any head size and stride. Lane l of 16 has columns l, l + 16 and so on, and moves them
// element by element.
#pragma once

#include "delta/steps/row.cuh"

namespace delta::steps {

// A lane's columns of one row. Those past the head size are zeros.
struct WideRow {
  float at[kMostHeadSize / kRowLanes];

  template <class Format>
  DEVICE void load(const char* first, int64_t stride, uint32_t columns) {
#pragma unroll
    for (uint32_t i = 0; i < kMostHeadSize / kRowLanes; ++i) {
      const uint32_t bits =
          i < columns ? reinterpret_cast<const Format*>(first + i * stride)->bits : 0;
      if constexpr (sizeof(Format) == 4) at[i] = ptx::from_bits(bits);
      else at[i] = ptx::unpack<Format>(bits).x;
    }
  }

  template <class Format>
  DEVICE void store(char* first, int64_t stride, uint32_t columns) const {
#pragma unroll
    for (uint32_t i = 0; i < kMostHeadSize / kRowLanes; ++i) {
      if (i >= columns) break;
      Format& stored = *reinterpret_cast<Format*>(first + i * stride);
      if constexpr (sizeof(Format) == 4) stored.bits = ptx::to_bits(at[i]);
      else stored.bits = ptx::pack<Format>(at[i], 0.0f);
    }
  }

  DEVICE float partial_dot(const WideRow& other) const {
    float sum = 0.0f;
#pragma unroll
    for (int i = 0; i < kMostHeadSize / kRowLanes; ++i) {
      sum = ptx::multiply_add(at[i], other.at[i], sum);
    }
    return sum;
  }

  DEVICE float dot(const WideRow& other) const {
    return sum_over_lanes<kRowLanes>(partial_dot(other));
  }

  DEVICE float normaliser(bool l2norm) const { return l2norm ? reciprocal_norm(dot(*this)) : 1.0f; }
};

template <bool kStore>
DEVICE void move_wide_row(WideRow& row, char* first, const Pool& pool, uint32_t columns) {
  const int64_t stride = kRowLanes * pool.column_stride;
  visit_state_format(pool.dtype, [&](auto format) {
    if constexpr (kStore) row.store<decltype(format)>(first, stride, columns);
    else row.load<decltype(format)>(first, stride, columns);
  });
}

}  // namespace delta::steps
