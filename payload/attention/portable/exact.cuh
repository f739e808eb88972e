// Generated from tools/kernels/attention/portable/exact.cuh. Do not edit.
// The two products in fp32, which tensor cores would round. Each lane computes the sums that
// mma.sync would have given it, and reads its operands through L1.
#pragma once

#include "attention/output.cuh"
#include "attention/portable/parameters.h"
#include "common/tile.cuh"

namespace attention {

struct Exact {
  static constexpr int kKeys = 16;

  const Args& args;
  const Job<1>& job;
  Tile* unused;
  int warp;

  DEVICE void begin() const {}

  // Rows that do not exist read the last one that does. Their results are masked or dropped.
  DEVICE void add_scores(float (&s)[kKeys / 2], int key) const {
    const Strip& strip = job.strips[0];
    const Float4 *queries[2], *keys[4];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int own = lesser(16 * warp + lane_row(row), strip.rows - 1);
      queries[row] = as_float4(args.q, strip.token + own, strip.head);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int own = lesser(key + i / 2 * 8 + i % 2 + lane_column(), job.keys - 1);
      keys[i] = as_float4(args.k, job.k_begin + own, job.kv_head);
    }
#pragma unroll 2
    for (int step = 0; step < args.head_dim / 4; ++step) {
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i) {
        const Float4 a = queries[row_of(i)][step], b = keys[i / 4 * 2 + i % 2][step];
        s[i] += (a.of[0] * b.of[0] + a.of[1] * b.of[1]) + (a.of[2] * b.of[2] + a.of[3] * b.of[3]);
      }
    }
  }

  DEVICE void add_values(float (&o)[32 * kMostPanels], const float (&s)[kKeys / 2], int key) const {
#pragma unroll 1
    for (int column = 0; column < lesser(kKeys, job.keys - key); ++column) {
      float weights[2];
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const float left = column % 2 ? s[2 * row + 1] : s[2 * row];
        const float right = column % 2 ? s[2 * row + 5] : s[2 * row + 4];
        weights[row] =
            ptx::shuffle(column < 8 ? left : right, lane_index() / 4 * 4 + column / 2 % 4);
      }
      const float* values =
          row_address<float>(args.v, job.k_begin + key + column, job.kv_head) + lane_column();
#pragma unroll
      for (int first = 0; first < 32 * kMostPanels; first += 32) {
        if (column_of(first) >= args.head_dim) break;
#pragma unroll
        for (int i = first; i < first + 32; i += 4) {
          const int at = lesser<int>(column_of(i), args.head_dim - 8);
          const ptx::Float2 pair = *reinterpret_cast<const ptx::Float2*>(values + at);
#pragma unroll
          for (int j = 0; j < 4; ++j) o[i + j] += weights[row_of(j)] * (j % 2 ? pair.y : pair.x);
        }
      }
    }
  }

  DEVICE static const Float4* as_float4(const Tensor<3>& tensor, int token, int head) {
    return reinterpret_cast<const Float4*>(row_address<float>(tensor, token, head));
  }
};

}  // namespace attention
