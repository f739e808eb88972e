// Generated from tools/kernels/host/tensor_map.h. Do not edit.
// Tensor maps whose tiles can end at any token.
#pragma once

#include <array>

#include "host/launch.h"

namespace cuda {

// A thread's latest maps, by the values that they encode. Torch's allocator gives each layer of a
// model the addresses of the one before, so most launches need no driver call for theirs.
class RecentMaps {
 public:
  using Key = std::array<uint64_t, 7>;  // Never all zeros.

  template <class Encode>
  void fill(TensorMap& map, const Key& key, Encode encode) {
    for (int i = 0; i < kCount; ++i) {
      if (keys_[i][0] == key[0] && keys_[i] == key) {
        std::memcpy(&map, maps_[i], sizeof map);
        return;
      }
    }
    encode();
    oldest_ = (oldest_ + 1) % kCount;
    keys_[oldest_] = key;
    std::memcpy(maps_[oldest_], &map, sizeof map);
  }

 private:
  static constexpr int kCount = 32;

  Key keys_[kCount];
  char maps_[kCount][sizeof(TensorMap)];
  int oldest_;
};

// Swizzled tiles of 16-bit elements, on five axes. L2 fetches 256 bytes at a time, unless `narrow`.
inline void encode_tiles(TensorMap& map, void* data, const uint64_t* extents,
                         const uint64_t* strides, const uint32_t* box, bool narrow = false) {
  const uint32_t steps[] = {1, 1, 1, 1, 1};
  const int promotion = narrow ? kTensorMapPromoteL2To128 : kTensorMapPromoteL2To256;
  check(driver().tensor_map_encode_tiled(&map, kTensorMapUint16, 5, data, extents, strides, box,
                                         steps, 0, kTensorMapSwizzle128, promotion, 0),
        "describe a tensor to TMA");
}

// Maps 16-bit [tokens, heads, dim] in tiles of `rows` x 64. The token axis appears twice: as a
// window of W = kRaggedWindow rows, and as the token at which that window ends. A tile that starts
// n rows before the window's end has n rows inside it. TMA loads the others as zeros and does not
// store them, so a sequence's last tile never touches its neighbour, with one map for all
// sequences.
//
// A fifth axis steps back by W tokens, by wrapping around 2^64. Moving the base address back
// instead faults: TMA touches the base when a tile lies wholly outside the map.
//
// Coordinates: column, W - n, head, the token after the tile's last, W. Tokens that lie unevenly,
// as in pages, are counted in steps of `step` elements instead, and `tokens` is then the last step.
inline void encode_ragged_tiles(TensorMap& map, const Tensor<3>& tensor, uint64_t tokens,
                                uint64_t heads, uint64_t dim, uint32_t rows = 64,
                                bool narrow = false, uint64_t step = 0) {
  constexpr uint64_t kWrap = uint64_t{1} << 34;  // times W is 2^64
  const uint64_t token_bytes = 2 * tensor.stride[0], head_bytes = 2 * tensor.stride[1];
  ffi::require(token_bytes <= kWrap, "a token stride must be at most 16 GiB");
  const uint64_t extents[] = {dim, kRaggedWindow, heads, tokens + 1, kRaggedWindow + 1};
  const uint64_t step_bytes = step ? 2 * step : token_bytes;
  const uint64_t strides[] = {token_bytes, head_bytes, step_bytes, kWrap - token_bytes};
  const uint32_t box[] = {64, rows, 1, 1, 1};
  static thread_local RecentMaps recent;
  const uint64_t address = reinterpret_cast<uintptr_t>(tensor.data);
  recent.fill(
      map,
      {address, token_bytes, head_bytes, tokens + 1, heads, dim, step << 10 | rows << 1 | narrow},
      [&] { encode_tiles(map, tensor.data, extents, strides, box, narrow); });
}

// Maps fp32 [slots, heads, 128, 128] in tiles of 64 rows and 32 columns, if its strides allow.
// Each eight rows arrive in the order 0, 4, 1, 5, 2, 6, 3, 7: a half warp that reads four rows of
// accumulators from the swizzled tile then meets no bank twice.
//
// Coordinates: twice the column, 0, 0, 16 * head + row / 8, slot.
inline bool encode_states(TensorMap& map, const Tensor<4>& pool, uint64_t slots, uint64_t heads) {
  if (!pool.data || pool.dtype != DType::kFloat32 || pool.stride[3] != 1) return false;
  const uint64_t address = reinterpret_cast<uintptr_t>(pool.data), row_bytes = 4 * pool.stride[2];
  const uint64_t slot_bytes = slots > 1 ? 4 * pool.stride[0] : row_bytes;
  if (heads > 1 && pool.stride[1] != 128 * pool.stride[2]) return false;
  if ((address | row_bytes | slot_bytes) % 16 != 0 || row_bytes == 0 || slot_bytes == 0)
    return false;
  if ((8 * row_bytes | slot_bytes) >> 40) return false;
  const uint64_t extents[] = {256, 2, 4, 16 * heads, slots};
  const uint64_t strides[] = {4 * row_bytes, row_bytes, 8 * row_bytes, slot_bytes};
  const uint32_t box[] = {64, 2, 4, 8, 1};
  static thread_local RecentMaps recent;
  recent.fill(map, {address, row_bytes, slot_bytes, slots, heads},
              [&] { encode_tiles(map, pool.data, extents, strides, box); });
  return true;
}

}  // namespace cuda
