// Warpgroup products over whole tiles. Each starts its wgmmas and commits them as one group.
#pragma once

#include "common/tile.cuh"
#include "ptx/wgmma.cuh"

// A matrix of 128 x 128 in the order of the fragments that it comes from, so a warp stores whole
// lines. wgmma reads that order as a right operand with no swizzle.
struct alignas(16) RightSquare {
  uint32_t quarters[8][8][4][32];

  DEVICE void store(const Fragment& block, int row, int column) {
    uint32_t* own = quarters[row][0][0] + ptx::opaque(lane_index());
    for (int quarter = 0; quarter < 4; ++quarter) own[(4 * column + quarter) * 32] = block[quarter];
  }
};

// Give accumulators a value even where a product overwrites them. ptxas takes undefined ones for
// the same variable, puts them all in one place, and then runs out of registers.
namespace hopper {

// A block's rank in its cluster is the top byte of its addresses, and has no place in a descriptor.
DEVICE uint32_t offset_in_block(const void* shared) {
#ifdef PAIRED_BLOCKS  // by a module that launches its blocks in pairs
  return ptx::shared_address(shared) & 0xffffff;
#else
  return ptx::shared_address(shared);
#endif
}

// Describes swizzled tiles that lie `apart` bytes apart, from `offset` bytes into the first.
DEVICE uint64_t describe(const Tile* tiles, int offset, uint32_t apart = sizeof(Tile)) {
  constexpr uint32_t kNextEightRows = 1024 / 16, kSwizzle128 = 1;
  const uint32_t low = offset_in_block(tiles) / 16 + (offset / 16 + (apart / 16 << 16));
  return uint64_t{kNextEightRows | kSwizzle128 << 30} << 32 | low;
}

// Columns 16 * step onward.
DEVICE uint64_t describe_columns(const Tile* tiles, int step, int first_row = 0) {
  return describe(tiles, step / 4 * sizeof(Tile) + step % 4 * 32 + first_row * 128);
}

// Rows 16 * step onward, and columns 64 * half onward.
DEVICE uint64_t describe_rows(const RightSquare& square, int step, int half) {
  constexpr uint32_t kNextEightRows = 128 / 16, kNextEightColumns = 256 / 16;
  const uint32_t offset =
      (2 * step + half) * sizeof(square.quarters[0]) / 32 + (kNextEightRows << 16);
  return uint64_t{kNextEightColumns} << 32 | (offset_in_block(&square) / 16 + offset);
}

// d = a b^T, both in shared memory.
template <class Element, int kTiles>
DEVICE void start_abt(float (&d)[32], const Tile (&a)[kTiles], const Tile (&b)[kTiles]) {
  ptx::wgmma_fence();
#pragma unroll
  for (int step = 0; step < 4 * kTiles; ++step) {
    ptx::wgmma<Element, false>(d, describe_columns(a, step), describe_columns(b, step), step > 0);
  }
  ptx::wgmma_commit();
}

template <int kSteps>
DEVICE void pin(Fragment (&blocks)[kSteps]) {
#pragma unroll
  for (int step = 0; step < kSteps; ++step) ptx::pin(blocks[step]);
}

// d = a b^T or d += a b^T, with a in registers.
template <class Element>
DEVICE void start_abt(float (&d)[32], const Fragment (&a)[4], const Tile& b, bool add) {
  ptx::wgmma_fence();
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    ptx::wgmma<Element, false>(d, a[step], describe_columns(&b, step), add || step > 0);
  }
  ptx::wgmma_commit();
}

// d = a b^T for a lower triangular b, whose upper right quarter is not read.
template <class Element>
DEVICE void start_abt_lower(float (&d)[32], const Fragment (&a)[4], const Tile& b) {
  auto& halves = reinterpret_cast<float (&)[2][16]>(d);
  ptx::wgmma_fence();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
#pragma unroll
    for (int step = 0; step < 2 + 2 * half; ++step) {
      const uint64_t rows = describe(&b, half * sizeof(Tile) / 2 + step * 32);
      ptx::wgmma<Element, false>(halves[half], a[step], rows, step > 0);
    }
  }
  ptx::wgmma_commit();
}

// d = a b^T for one half of b's rows, both in shared memory.
template <class Element>
DEVICE void start_abt(float (&d)[16], const Tile (&a)[2], const Tile (&b)[2], int half) {
  ptx::wgmma_fence();
#pragma unroll
  for (int step = 0; step < 8; ++step) {
    const uint64_t rows = describe_columns(b, step, half * 32);
    ptx::wgmma<Element, false>(d, describe_columns(a, step), rows, step > 0);
  }
  ptx::wgmma_commit();
}

// One step of d = a b^T, with columns 16 * step onward of a in registers.
template <class Element>
DEVICE void start_abt_step(float (&d)[32], const Fragment& a, const Tile (&b)[2], int step) {
  ptx::wgmma_fence();
  ptx::wgmma<Element, false>(d, a, describe_columns(b, step), step > 0);
  ptx::wgmma_commit();
}

// Half of the columns of d = a b, for a lower triangular b whose upper right quarter is not read.
template <class Element>
DEVICE void start_ab_lower(float (&d)[16], const Fragment (&a)[4], const Tile& b, int half) {
  ptx::wgmma_fence();
#pragma unroll
  for (int step = 2 * half; step < 4; ++step) {
    const uint64_t columns = describe(&b, step * 16 * 128 + half * 64);
    ptx::wgmma<Element, true>(d, a[step], columns, step > 2 * half);
  }
  ptx::wgmma_commit();
}

// d += a b, with a in registers. It meets b's rows from 16 * first on.
template <class Element, int kSteps>
DEVICE void start_ab(float (&d)[64], const Fragment (&a)[kSteps], const Tile (&b)[2],
                     int first = 0) {
  ptx::wgmma_fence();
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    ptx::wgmma<Element, true>(d, a[step], describe(b, (first + step) * 16 * 128), true);
  }
  ptx::wgmma_commit();
}

// The same for a b of one tile.
template <class Element>
DEVICE void start_ab(float (&d)[32], const Fragment (&a)[4], const Tile& b) {
  ptx::wgmma_fence();
#pragma unroll
  for (int step = 0; step < 4; ++step) {
    ptx::wgmma<Element, true>(d, a[step], describe(&b, step * 16 * 128), true);
  }
  ptx::wgmma_commit();
}

// Half of the columns of d = a b, both in shared memory.
template <class Element>
DEVICE void start_ab(float (&d)[32], const Tile (&a)[2], const RightSquare& b, int half) {
  ptx::wgmma_fence();
#pragma unroll
  for (int step = 0; step < 8; ++step) {
    ptx::wgmma<Element, true>(d, describe_columns(a, step), describe_rows(b, step, half), step > 0);
  }
  ptx::wgmma_commit();
}

// Does `work` under the product that has just been started. Left alone, ptxas would do it first,
// and the product would wait. It moves nothing out of a branch, so `positive` is any number above
// zero that the compiler cannot see. Two uses in one stretch of code need different ones, or they
// merge.
template <class Work>
DEVICE void under_product(int positive, Work work) {
  if (positive > 0) work();
}

// Waits for the product into `d`, after which kLater products may still be running.
template <int kLater = 0, int kCount>
DEVICE void finish(float (&d)[kCount]) {
  ptx::wgmma_wait<kLater>();
  ptx::pin(d);
}

}  // namespace hopper
