// Generated from tools/kernels/attention/rows.cuh. Do not edit.
// Writes a band's rows of a result, and the rows that belong to no sequence.
#pragma once

#include "attention/jobs.cuh"
#include "attention/scores.cuh"
#include "common/tile.cuh"

namespace attention {

template <class Element, int kRank>
DEVICE Element* row_address(const Tensor<kRank>& tensor, int token, int head) {
  Element* data = ptx::in_global_memory(static_cast<Element*>(tensor.data));
  return data + token * tensor.stride[0] + head * tensor.stride[1];
}

// Stores `size` columns of the first `rows` rows, times their factors. A factor of 0 gives zeros,
// even for sums that hold NaN. They go straight from the registers, since shared memory has no room
// at head size 256.
template <class Element, int kCount>
DEVICE void store_rows(const float (&sums)[kCount], const float (&factors)[2],
                       const Tensor<3>& tensor, int size, int token, int head, int rows) {
  const bool odd = lane_index() % 2;
  const int first_column = ptx::opaque(lane_column() + (sizeof(Element) == 2 && odd ? 6 : 0));
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const int columns = lane_row(row) < rows ? size - first_column : 0;
    Element* start = row_address<Element>(tensor, token + lane_row(row), head);
    char* out = reinterpret_cast<char*>(start + first_column);
    const float factor = factors[row];
#pragma unroll
    for (int i = 2 * row; i < kCount; i += sizeof(Element) == 4 ? 4 : 8) {
      uint32_t first, second;
      if constexpr (sizeof(Element) == 4) {
        first = ptx::to_bits(sums[i] * factor);
        second = ptx::to_bits(sums[i + 1] * factor);
      } else {
        const float scaled[] = {sums[i] * factor,     sums[i + 1] * factor, 0, 0,
                                sums[i + 4] * factor, sums[i + 5] * factor};
        const FourColumns four = trade_columns<Element>(scaled);
        first = four.first;
        second = four.second;
      }
      ptx::store_pair_if(out + column_of(i) * sizeof(Element), first, second,
                         column_of(i) < columns);
    }
#pragma unroll 1
    for (int column = 0; factor == 0 && column < columns; column += 32 / sizeof(Element)) {
      ptx::store_pair_if(out + column * sizeof(Element), 0, 0, true);
    }
  }
}

// Four neighbouring columns.
template <class Element>
DEVICE void store_four(Element* to, const Float4& four) {
  if constexpr (sizeof(Element) == 4) {
    *reinterpret_cast<Float4*>(to) = four;
  } else {
    ptx::store_pair_if(to, ptx::pack<Element>(four.of[0], four.of[1]),
                       ptx::pack<Element>(four.of[2], four.of[3]), true);
  }
}

// Calls visit(token, head) for the rows before the first sequence and after the last. `warps` warps
// of every block share them.
template <class Visit>
DEVICE void for_padding(const Schedule& schedule, int tokens, int heads, int warp, int warps,
                        Visit visit) {
  const int begin = schedule.first_token, used = schedule.end_token - begin;
#pragma unroll 1
  for (int row = ptx::block_index() * warps + warp; row < tokens - used;
       row += ptx::block_count() * warps) {
#pragma unroll 1
    for (int head = 0; head < heads; ++head) visit(row < begin ? row : row + used, head);
  }
}

// By one warp.
template <class Element>
DEVICE void zero_row(const Tensor<3>& tensor, int size, int token, int head) {
  Element* row = row_address<Element>(tensor, token, head);
#pragma unroll 1
  for (int column = 4 * lane_index(); column < size; column += 128) store_four(row + column, {});
}

}  // namespace attention
