// What every delta rule's backward pass on the CPU holds of one chunk of one head.
#pragma once

#include "cpu/matrix.h"
#include "cpu/rows.h"

namespace delta::backward::cpu {

using namespace ::cpu;

constexpr int kChunk = 16;

// A chunk's rows of q, k or v.
struct Input {
  explicit Input(int size) : rows(kChunk, size), grad(kChunk, size) {}

  Matrix rows, grad;
  float reciprocal_norms[kChunk];
};

// Past its sequence's end, a chunk has rows of zeros.
struct ChunkRows {
  ChunkRows(int key_dim, int value_dim)
      : q(key_dim),
        k(key_dim),
        v(value_dim),
        grad_output(kChunk, value_dim),
        state(value_dim, key_dim),
        r(kChunk, value_dim) {}

  Input q, k, v;
  Matrix grad_output;  // with the scale
  Matrix state;        // S^T, before the chunk
  Matrix r;            // from `advance`
};

// `count` tokens from `first` on.
struct Place {
  int64_t head, first;
  int count;

  void load(Matrix& rows, const Tensor<3>& tensor, int64_t own_head, int size) const {
    if (count < kChunk) rows.clear();
    for (int i = 0; i < count; ++i) row_of(tensor, {first + i, own_head, 0}, size).prefetch();
    for (int i = 0; i < count; ++i) row_of(tensor, {first + i, own_head, 0}, size).load(rows[i]);
  }

  Row gates(const Tensor<2>& tensor) const { return row_of(tensor, {first, head}, count, 0); }
};

}  // namespace delta::backward::cpu
