// A 64 x 64 tile of 16-bit elements in shared memory, and its 16 x 16 blocks in registers.
#pragma once

#include "common/access.cuh"
#include "ptx/matrix.cuh"

// Rows are 128 bytes. The 16-byte pieces of row r are permuted by XOR with r % 8: TMA's 128-byte
// swizzle, which also keeps ldmatrix free of bank conflicts.
struct alignas(1024) Tile {
  struct alignas(16) Piece {
    uint32_t pairs[4];
  };
  uint16_t elements[64 * 64];

  // What lies `down` rows below `offset`, the bytes to a place in a row that is a multiple of 8.
  template <class Value>
  DEVICE Value& below(uint32_t offset, uint32_t down) {
    char* const bytes = reinterpret_cast<char*>(elements);
    const uint32_t place = offset ^ down % 8 * 16;
    // The same address. With one form for both, NVRTC 13.0 spills in the inverse.
    char* above = sizeof(Value) == 16 ? &ptx::shared_element(bytes, place) : bytes + place;
    return *reinterpret_cast<Value*>(above + down * 128);
  }
};

// A warp's copy of a block, as the left operand of a product: its 8 x 8 quarters, each lane holding
// columns 2 * (lane % 4) and the next of row lane / 4. Eight consecutive accumulators pack into
// one.
using Fragment = uint32_t[4];
enum Quarter { kTopLeft, kBottomLeft, kTopRight, kBottomRight };

// This lane's address for moving block (row, column) of a tile, or that block's transpose.
template <bool kTranspose>
DEVICE uint32_t fragment_address(const Tile& tile, int row, int column) {
  const int lane = lane_index();
  const int lower = (kTranspose ? lane / 16 : lane / 8) % 2;
  const int right = (kTranspose ? lane / 8 : lane / 16) % 2;
  const uint32_t in_block = (lower * 8 + lane % 8) * 128 + (right ^ (lane % 8)) * 16;
  return ((ptx::shared_address(&tile) + in_block) ^ (column * 32)) + row * 16 * 128;
}

template <bool kTranspose = false>
DEVICE void load_fragment(Fragment& block, const Tile& tile, int row, int column) {
  ptx::load_matrices<kTranspose>(block, fragment_address<kTranspose>(tile, row, column));
}

template <bool kTranspose = false>
DEVICE void store_fragment(const Fragment& block, Tile& tile, int row, int column) {
#if PTX_ARCH >= 900
  ptx::store_matrices<kTranspose>(block, fragment_address<kTranspose>(tile, row, column));
#else
  const int lane = lane_index();
  uint32_t* upper = reinterpret_cast<uint32_t*>(&tile) + (16 * row + lane / 4) * 32 + lane % 4;
  ptx::sync_warp();  // as stmatrix does: other lanes may have just read the block
#pragma unroll
  for (int quarter = 0; quarter < 4; ++quarter) {
    const int lower = kTranspose ? quarter / 2 : quarter % 2;
    const int right = kTranspose ? quarter % 2 : quarter / 2;
    upper[lower * 8 * 32 + ((2 * column + right) ^ lane / 4) * 4] =
        kTranspose ? ptx::transpose_matrix(block[quarter]) : block[quarter];
  }
#endif
}

// A row of blocks, through tiles that lie side by side. Its addresses take an instruction each.
struct Strip {
  uint32_t first;

  DEVICE Strip(const Tile* tiles, int row)
      : first(ptx::opaque(fragment_address<false>(*tiles, row, 0))) {}

  DEVICE uint32_t address(int column) const {
    return (first ^ column % 4 * 32) + column / 4 * sizeof(Tile);
  }
  DEVICE void load(Fragment& block, int column) const {
    ptx::load_matrices<false>(block, address(column));
  }
  DEVICE void store(const Fragment& block, int column) const {
    ptx::store_matrices<false>(block, address(column));
  }
};

// A block as the right operand of a matrix product: each quarter is transposed in its place.
struct RightFragment {
  Fragment quarters;

  DEVICE void load(const Tile& tile, int row, int column) {
    ptx::load_matrices<true>(quarters, fragment_address<false>(tile, row, column));
  }
};

// Rounds the accumulators of column block `column`.
template <class Element, int kCount>
DEVICE void pack_fragment(Fragment& block, const float (&sums)[kCount], int column) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    block[i] = ptx::pack<Element>(sums[8 * column + 2 * i], sums[8 * column + 2 * i + 1]);
  }
}

// Four neighbouring columns of a row, rounded. They start at column 2 * (lane % 4) of a block in an
// even lane, and 6 further on in an odd one, so that four lanes fill a sector of 32 bytes.
struct FourColumns {
  uint32_t first, second;
};

// `sums` is the lane's first accumulator in that row of the block.
template <class Element>
DEVICE FourColumns trade_columns(const float* sums) {
  const bool odd = lane_index() % 2;
  const uint32_t left = ptx::pack<Element>(sums[0], sums[1]);
  const uint32_t right = ptx::pack<Element>(sums[4], sums[5]);
  const uint32_t traded = ptx::shuffle(odd ? left : right, lane_index() ^ 1);
  return {odd ? traded : left, odd ? right : traded};
}

// Of a lane's two accumulators in an 8 x 8 block, the one that may lie on the block's diagonal.
DEVICE float diagonal_entry(const float* two) {
  const float first = two[0], second = two[1];
  return ptx::opaque(lane_index()) / 4 % 2 ? second : first;
}

// Gives the four lanes of each row the entry that does.
DEVICE float from_diagonal(float entry) {
  const uint32_t row = ptx::opaque(lane_index()) / 4;
  return ptx::shuffle(entry, 4 * row + row / 2);
}

// One number for each of a tile's 64 columns, ordered so that a lane reads the four that it needs
// for a block at once.
struct ColumnVector {
  struct alignas(16) Fragment {
    ptx::Float2 halves[2];

    DEVICE ptx::Float2 of_quarter(int quarter) const { return halves[quarter / 2]; }
  };
  Fragment fragments[4][4];

  DEVICE Fragment of_block(int column, uint32_t lane = lane_index()) const {
    return fragments[column][lane % 4];
  }

  // Taken as rows: this lane's upper one in a block of 16. The lower one is two floats on.
  DEVICE float* own_rows(int block, uint32_t lane = lane_index()) {
    const uint32_t row = ptx::opaque(lane) / 4;
    return &fragments[block][row / 2].halves[0].x + row % 2;
  }

  // Columns 2 * index and the next.
  DEVICE ptx::Float2& pair(uint32_t index) {
    return fragments[index / 8][index % 4].halves[index / 4 % 2];
  }

  // Columns first + offset and the next, where `first` is a multiple of 4 and `offset` is 0 or 2.
  DEVICE ptx::Float2& pair_from(uint32_t first, int offset) {
    return fragments[first / 16][first / 2 % 4 + offset / 2].halves[first / 8 % 2];
  }

  DEVICE float& operator[](uint32_t column) {
    return reinterpret_cast<float*>(&pair(column / 2))[column % 2];
  }
};

// Multiplies a block's columns, and rounds it again.
template <class Element>
DEVICE void scale_fragment(Fragment& block, const ColumnVector::Fragment& factors) {
#pragma unroll
  for (int quarter = 0; quarter < 4; ++quarter) {
    const ptx::Float2 value = ptx::unpack<Element>(block[quarter]);
    const ptx::Float2 factor = factors.of_quarter(quarter);
    block[quarter] = ptx::pack<Element>(value.x * factor.x, value.y * factor.y);
  }
}

// This lane's numbers for the blocks from `first` on.
template <int kBlocks>
DEVICE void fetch(ColumnVector::Fragment (&numbers)[kBlocks], const ColumnVector& vector,
                  int first = 0) {
#pragma unroll
  for (int i = 0; i < kBlocks; ++i) numbers[i] = vector.of_block(first + i);
}
