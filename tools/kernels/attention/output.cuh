// Writes a warp's 16 rows of the results, and the rows that belong to no sequence.
#pragma once

#include "attention/jobs.cuh"
#include "attention/softmax.cuh"
#include "common/tile.cuh"

namespace attention {

template <class Element>
DEVICE Element* row_address(const Tensor<3>& tensor, int token, int head) {
  Element* data = ptx::in_global_memory(static_cast<Element*>(tensor.data));
  return data + token * tensor.stride[0] + head * tensor.stride[1];
}

DEVICE void store_lse(const Tensor<2>& lse, int token, int head, float value) {
  float* data = ptx::in_global_memory(static_cast<float*>(lse.data));
  data[token * lse.stride[0] + head * lse.stride[1]] = value;
}

// Stores the log-sum-exp, and gives the factors that normalise the rows: 0 for one with no key.
template <class Args>
DEVICE void close_rows(float (&norms)[2], const Softmax& softmax, const Args& args,
                       const Strip& strip, int warp) {
  constexpr float kLn2 = 0.693147180559945f;
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const float total = softmax.total(row);
    norms[row] = total == 0 ? 0 : ptx::reciprocal(total);
    const int own = 16 * warp + lane_row(row);
    if (args.lse.present && own < strip.rows && lane_column() == 0) {
      store_lse(args.lse, strip.token + own, strip.head,
                kLn2 * (softmax.shift[row] + ptx::log2(total)));
    }
  }
}

// Stores sums that have been scaled by `norms`. They go straight from the registers, since shared
// memory has no room at head size 256.
template <class Element, int kCount, class Args>
DEVICE void store_rows(const float (&sums)[kCount], const float (&norms)[2], const Args& args,
                       const Strip& strip, int warp) {
  const bool odd = lane_index() % 2;
  const int first_column = ptx::opaque(lane_column() + (sizeof(Element) == 2 && odd ? 6 : 0));
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const int own = 16 * warp + lane_row(row);
    const int columns = own < strip.rows ? static_cast<int>(args.head_dim) - first_column : 0;
    Element* start = row_address<Element>(args.output, strip.token + own, strip.head);
    char* out = reinterpret_cast<char*>(start + first_column);
    // A row with no key is zeros even if the values that it skipped hold NaN.
    const uint32_t live_bits = ptx::opaque(norms[row] == 0 ? 0 : ~0u);
#pragma unroll
    for (int i = 2 * row; i < kCount; i += sizeof(Element) == 4 ? 4 : 8) {
      uint32_t first, second;
      if constexpr (sizeof(Element) == 4) {
        first = ptx::to_bits(sums[i]) & live_bits;
        second = ptx::to_bits(sums[i + 1]) & live_bits;
      } else {
        const FourColumns four = trade_columns<Element>(sums + i);
        first = four.first & live_bits;
        second = four.second & live_bits;
      }
      ptx::store_pair_if(out + column_of(i) * sizeof(Element), first, second,
                         column_of(i) < columns);
    }
  }
}

// Rows before the first sequence and after the last are rows with no key. `warps` warps of every
// block share them.
template <class Element, class Args>
DEVICE void fill_padding(const Call<Args>& call, int warp, int warps) {
  const Args& args = call.args;
  const int begin = schedule_of(call).first_token, used = schedule_of(call).end_token - begin;
  const int rows = args.q_tokens - used, heads = args.heads;
  const int pieces = args.head_dim * sizeof(Element) / sizeof(uint64_t);
#pragma unroll 1
  for (int row = ptx::block_index() * warps + warp; row < rows; row += ptx::block_count() * warps) {
    const int token = row < begin ? row : row + used;
#pragma unroll 1
    for (int head = 0; head < heads; ++head) {
      auto* out = reinterpret_cast<uint64_t*>(row_address<Element>(args.output, token, head));
#pragma unroll 1
      for (int piece = lane_index(); piece < pieces; piece += 32) out[piece] = 0;
      if (args.lse.present && lane_index() == 0) store_lse(args.lse, token, head, minus_infinity());
    }
  }
}

}  // namespace attention
