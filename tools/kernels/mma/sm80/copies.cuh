// A warp moves up to 64 tokens of one head between global memory and tiles. Rows past the last
// token load as zeros and are not stored, so a neighbouring sequence is never touched.
#pragma once

#include "common/tile.cuh"
#include "ptx/copy.cuh"

namespace portable {

struct alignas(16) Piece {
  uint32_t pairs[4];
};

// Of a tensor [tokens, heads, head size] with 16-bit elements.
struct Rows {
  const Tensor<3>& tensor;
  int token, head, length;

  DEVICE uint16_t* piece(uint32_t row, uint32_t index) const {
    return ptx::in_global_memory(static_cast<uint16_t*>(tensor.data)) +
           (uint64_t{token + row} * tensor.stride[0] +
            uint64_t{static_cast<uint32_t>(head)} * tensor.stride[1] + 8 * index);
  }

  DEVICE int64_t down(int rows) const { return tensor.stride[0] * rows; }
};

DEVICE uint32_t piece_offset(uint32_t row, uint32_t index) {
  return row * 128 + (index ^ row % 8) * 16;
}

// Starts to load `columns` columns into at most kTiles tiles.
template <int kTiles>
DEVICE void start_loading(Tile* tiles, const Rows& rows, int columns) {
  const int index = lane_index() % 8, top = lane_index() / 8;
  const uint16_t* from = rows.piece(top, index);
  const uint32_t to = ptx::shared_address(tiles);
#pragma unroll 1
  for (int eight = 0; eight < 64; eight += 8) {
#pragma unroll
    for (int row = top; row < top + 8; row += 4, from += rows.down(4)) {
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        if (64 * tile + 8 * index >= columns) continue;
        ptx::copy_async(to + tile * sizeof(Tile) + eight * 128 + piece_offset(row, index),
                        from + 64 * tile, eight + row < rows.length);
      }
    }
  }
}

// One block column of a tile, which a warp has to itself.
struct Strip {
  Tile& tile;
  uint32_t column;        // in the tile, in blocks
  uint32_t first_column;  // in the head

  // Eight lanes take every second row, whose pieces lie in different banks.
  DEVICE static int top() {
    return lane_index() / 2 % 4 * 2 + lane_index() / 8 % 2 + lane_index() / 16 * 8;
  }
  DEVICE uint32_t offset() const { return piece_offset(top(), 2 * column + lane_index() % 2); }
  // With an address in elements, the compiler would store a piece as four words.
  DEVICE Piece* first_piece(const Rows& rows) const {
    return reinterpret_cast<Piece*>(rows.piece(top(), 0)) + (first_column / 8 + lane_index() % 2);
  }

  DEVICE void start_loading(const Rows& rows) const {
    const Piece* from = first_piece(rows);
#pragma unroll
    for (int row = 0; row < 64; row += 16, from += rows.down(16 / 8)) {
      ptx::copy_async(ptx::shared_address(&tile) + offset() + row * 128, from,
                      top() + row < rows.length);
    }
  }

  DEVICE Piece& own_piece(int i) const {
    return *reinterpret_cast<Piece*>(reinterpret_cast<char*>(&tile) + offset() + i * 16 * 128);
  }

  // Keeps registers here for a while. A lane uses only its own pieces.
  DEVICE void park(const Fragment (&blocks)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      own_piece(i) = {blocks[i][0], blocks[i][1], blocks[i][2], blocks[i][3]};
    }
  }

  // Takes two of them back. Their rows, from 16 * first on, are then free.
  DEVICE void fetch_two(Fragment (&blocks)[4], int first) const {
#pragma unroll
    for (int i = first; i < first + 2; ++i) {
      const Piece piece = own_piece(i);
      for (int quarter = 0; quarter < 4; ++quarter) blocks[i][quarter] = piece.pairs[quarter];
    }
    ptx::sync_warp();
  }

  DEVICE void store(const Rows& rows) const {
    const Piece pieces[4] = {own_piece(0), own_piece(1), own_piece(2), own_piece(3)};
    Piece* to = first_piece(rows);
#pragma unroll
    for (int i = 0; i < 4; ++i, to += rows.down(16 / 8)) {
      if (top() + 16 * i < rows.length) *to = pieces[i];
    }
  }
};

}  // namespace portable
