// Rows in shared memory, and their two products by mma.sync. The head size is a run-time value.
#pragma once

#include "attention/portable/parameters.h"
#include "attention/rows.cuh"
#include "mma/sm80/product.cuh"
#include "ptx/copy.cuh"

namespace attention {

// The start of a block's shared memory. Tiles follow it.
struct alignas(Tile) SharedJob : Job<kBands> {
  DEVICE Tile* tiles() { return reinterpret_cast<Tile*>(this + 1); }
};
static_assert(sizeof(SharedJob) == kJobBytes && sizeof(Tile) == kTileBytes);

// Row `row` of the bands that a job keeps, or null.
template <class Element>
DEVICE const Element* kept_row(const Tensor<3>& tensor, const Job<kBands>& job, int row) {
  const Band& band = job.bands[row / kBandRows];
  const int own = row % kBandRows;
  return own < band.rows ? row_address<Element>(tensor, band.token + own, band.head) : nullptr;
}

// Also: every warp has finished with what the next copy replaces.
DEVICE void await_copies() {
  ptx::wait_copies<0>();
  ptx::sync_block();
}

// 64 rows of `size` columns, in tiles that lie side by side. They are counted in blocks of 16.
template <class Element>
struct TiledRows {
  Tile* tiles;
  int size;

  DEVICE int panels() const { return divide_up(size, 64); }
  DEVICE Tile* end() const { return tiles + panels(); }

  // Starts to copy row(0), row(1) and so on. Null rows, and columns past the size, become zeros.
  template <int kBlocks, class Row>
  DEVICE void copy(int first_block, Row row) const {
    const uint32_t thread = ptx::opaque(ptx::thread_index());
    const int own = thread / 8, piece = thread % 8;
    const uint32_t to =
        ptx::shared_address(tiles) + (16 * first_block + own) * 128 + (piece ^ own % 8) * 16;
    const Element* from[kBlocks];
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) from[block] = row(16 * block + own);
#pragma unroll 1
    for (int panel = 0; panel < panels(); ++panel) {
      const int column = 64 * panel + 8 * piece;
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        ptx::copy_async(to + panel * sizeof(Tile) + block * 16 * 128, from[block] + column,
                        from[block] != nullptr && column < size);
      }
    }
    ptx::commit_copies();
  }

  // s += the warp's block of `left`, times the transpose of these rows from `first_block` on.
  template <int kCount>
  DEVICE void add_abt(float (&s)[kCount], const TiledRows& left, int warp, int first_block) const {
#pragma unroll 1
    for (int panel = 0; panel < panels(); ++panel) {
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        Fragment a;
        load_fragment(a, left.tiles[panel], warp, step);
#pragma unroll
        for (int block = 0; block < kCount / 8; ++block) {
          portable::add_product<Element>(s + 8 * block, a, tiles + panel, first_block + block,
                                         step);
        }
      }
    }
  }

  // sums += weights times these rows from `first_block` on.
  template <int kSums, int kCount>
  DEVICE void add_ab(float (&sums)[kSums], const float (&weights)[kCount], int first_block) const {
    Fragment a[kCount / 8];
#pragma unroll
    for (int block = 0; block < kCount / 8; ++block)
      pack_fragment<Element>(a[block], weights, block);
#pragma unroll
    for (int panel = 0; panel < kSums / 32; ++panel) {
      if (panel >= panels()) break;
#pragma unroll
      for (int i = 0; i < kCount / 2; ++i) {
        portable::add_product<Element, false>(sums + 32 * panel + 8 * (i % 4), a[i / 4],
                                              tiles + panel, first_block + i / 4, i % 4);
      }
    }
  }
};

}  // namespace attention
