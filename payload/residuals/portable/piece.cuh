// Generated from tools/kernels/residuals/portable/piece.cuh. Do not edit.
// Sixteen bytes of a row, as they are stored.
#pragma once

#include "ptx/number.cuh"
#include "residuals/portable/parameters.h"

namespace residuals {

constexpr float kLog2E = 1.4426950408889634f, kLn2 = 0.6931471805599453f;

template <class Element>
struct alignas(kPieceBytes) Piece {
  static constexpr int kColumns = kPieceBytes / sizeof(Element);

  uint32_t words[4];

  // From shared or global memory.
  static DEVICE Piece load(const char* address) { return *reinterpret_cast<const Piece*>(address); }

  // To global memory.
  DEVICE void store(char* address) const {
    *ptx::in_global_memory(reinterpret_cast<Piece*>(address)) = *this;
  }

  // Of column(0), column(1) and so on.
  template <class Column>
  static DEVICE Piece of(Column column) {
    Piece piece;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kColumns == 4) piece.words[i] = ptx::to_bits(column(i));
      else piece.words[i] = ptx::pack<Element>(column(2 * i), column(2 * i + 1));
    }
    return piece;
  }

  DEVICE float operator[](int column) const {
    if constexpr (kColumns == 4) {
      return ptx::from_bits(words[column]);
    } else {
      const ptx::Float2 pair = ptx::unpack<Element>(words[column / 2]);
      return column % 2 ? pair.y : pair.x;
    }
  }
};

DEVICE char* address_in(const View& view, int row, int64_t token) {
  return view.data + row * view.row_stride + token * view.token_stride;
}

DEVICE float& float_in(const View& view, int row, int64_t token) {
  return *ptx::in_global_memory(reinterpret_cast<float*>(address_in(view, row, token)));
}

}  // namespace residuals
