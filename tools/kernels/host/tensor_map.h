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

// Maps 16-bit [tokens, heads, dim] in tiles of `rows` x 64. The token axis appears twice: as a
// window of W = kRaggedWindow rows, and as the token at which that window ends. A tile that starts
// n rows before the window's end has n rows inside it. TMA loads the others as zeros and does not
// store them, so a sequence's last tile never touches its neighbour, with one map for all
// sequences.
//
// A fifth axis steps back by W tokens, by wrapping around 2^64. Moving the base address back
// instead faults: TMA touches the base when a tile lies wholly outside the map.
//
// Coordinates: column, W - n, head, the token after the tile's last, W.
inline void encode_ragged_tiles(TensorMap& map, const Tensor<3>& tensor, uint64_t tokens,
                                uint64_t heads, uint64_t dim, uint32_t rows = 64) {
  constexpr uint64_t kWrap = uint64_t{1} << 34;  // times W is 2^64
  const uint64_t token_bytes = 2 * tensor.stride[0], head_bytes = 2 * tensor.stride[1];
  ffi::require(token_bytes <= kWrap, "a token stride must be at most 16 GiB");
  const uint64_t extents[] = {dim, kRaggedWindow, heads, tokens + 1, kRaggedWindow + 1};
  const uint64_t strides[] = {token_bytes, head_bytes, token_bytes, kWrap - token_bytes};
  const uint32_t box[] = {64, rows, 1, 1, 1}, steps[] = {1, 1, 1, 1, 1};
  static thread_local RecentMaps recent;
  const uint64_t address = reinterpret_cast<uintptr_t>(tensor.data);
  recent.fill(map, {address, token_bytes, head_bytes, tokens + 1, heads, dim, rows}, [&] {
    check(driver().tensor_map_encode_tiled(&map, kTensorMapUint16, 5, tensor.data, extents, strides,
                                           box, steps, 0, kTensorMapSwizzle128,
                                           kTensorMapPromoteL2To256, 0),
          "describe a tensor to TMA");
  });
}

}  // namespace cuda
