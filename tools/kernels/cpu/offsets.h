// Reads cu_seqlens on the host.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/rows.h"

namespace cpu {

// Offsets count as their running maximum within [0, tokens], so sequences never overlap.
inline std::vector<int64_t> read_offsets(const Tensor<1>& given, int64_t sequences,
                                         int64_t tokens) {
  std::vector<int64_t> offsets(sequences + 1);
  for (int64_t i = 0, floor = 0; i <= sequences; ++i) {
    offsets[i] = floor = std::clamp(integer_at(given, i, i * tokens), floor, tokens);
  }
  return offsets;
}

}  // namespace cpu
