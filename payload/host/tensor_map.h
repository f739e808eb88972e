// Generated from tools/kernels/host/tensor_map.h. Do not edit.
// Tensor maps whose tiles can end at any token.
#pragma once

#include "host/launch.h"

namespace cuda {

// Maps 16-bit [tokens, heads, dim] in tiles of 64 x 64. The token axis appears twice: as a window
// of 64 rows, and as the position of that window's end. A tile that starts 64 - n rows down the
// window has n rows inside it. TMA loads the others as zeros and does not store them, so a
// sequence's last tile never touches its neighbour, with one map for all sequences.
//
// Coordinates: column, row in the window, head, the token at which the window ends.
inline void encode_ragged_tiles(TensorMap& map, const Tensor<3>& tensor, uint64_t tokens,
                                uint64_t heads, uint64_t dim) {
  constexpr uint32_t kRows = 64;
  const uint64_t token_bytes = 2 * tensor.stride[0];
  const uint64_t extents[] = {dim, kRows, heads, tokens + 1};
  const uint64_t strides[] = {token_bytes, 2 * static_cast<uint64_t>(tensor.stride[1]), token_bytes};
  const uint32_t box[] = {64, kRows, 1, 1}, steps[] = {1, 1, 1, 1};
  // With no tokens the address may be null, and is never used.
  const uintptr_t first = tokens > 0 ? reinterpret_cast<uintptr_t>(tensor.data) : uintptr_t{1} << 40;
  check(driver().tensor_map_encode_tiled(
            &map, kTensorMapUint16, 4, reinterpret_cast<void*>(first - kRows * token_bytes), extents,
            strides, box, steps, 0, kTensorMapSwizzle128, kTensorMapPromoteL2To256, 0),
        "describe a tensor to TMA");
}

}  // namespace cuda
