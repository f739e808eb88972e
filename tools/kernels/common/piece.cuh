// A lane's bytes of a row, as they are stored.
#pragma once

#include "ptx/number.cuh"

template <class Element, int kBytes = 16>
struct alignas(kBytes) Piece {
  static constexpr int kColumns = kBytes / sizeof(Element);

  uint32_t words[kBytes / 4];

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
    for (int i = 0; i < kBytes / 4; ++i) {
      if constexpr (sizeof(Element) == 4) piece.words[i] = ptx::to_bits(column(i));
      else piece.words[i] = ptx::pack<Element>(column(2 * i), column(2 * i + 1));
    }
    return piece;
  }

  DEVICE float operator[](int column) const {
    if constexpr (sizeof(Element) == 4) {
      return ptx::from_bits(words[column]);
    } else {
      const ptx::Float2 pair = ptx::unpack<Element>(words[column / 2]);
      return column % 2 ? pair.y : pair.x;
    }
  }
};
