// Generated from tools/kernels/attention/hopper/panels.cuh. Do not edit.
// Blocks of streamed rows in shared memory, how they get there, and their two products.
#pragma once

#include "attention/jobs.cuh"
#include "common/ragged.cuh"
#include "common/ring.cuh"
#include "mma/sm90/product.cuh"

namespace attention {

// 64 columns of a block of rows, swizzled like a Tile.
template <int kRows>
struct alignas(1024) Panel {
  uint16_t elements[kRows * 64];
};

// A buffer's barriers. Its blocks are numbered in the order that the thread block works on them.
template <int kStages>
struct Stream {
  Ring<kStages> loaded, used;

  DEVICE void await_room(uint32_t block) {
    if (block >= kStages) used.wait(block - kStages);
  }
};

// Starts to load the 64 rows of a warpgroup's four bands. Rows that a band lacks become zeros.
template <int kTiles>
DEVICE void load_bands(Tile* tiles, const TensorMap& map, const Band* bands,
                       ptx::Barrier& loaded) {
  ptx::arrive_expecting(loaded, kTiles * sizeof(Tile));
#pragma unroll 1
  for (int i = 0; i < 4; ++i) {
    const int token = bands[i].token, rows = bands[i].rows, head = bands[i].head;
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      ptx::tma_load(&tiles[tile].elements[i * kBandRows * 64], map,
                    ragged_tile(token, rows, head, 64 * tile), loaded);
    }
  }
}

// For rows that can replace the last job's only just before they are needed.
template <int kTiles>
DEVICE void prefetch_bands(const TensorMap& map, const Band* bands, int count) {
#pragma unroll 1
  for (int i = 0; i < count; ++i) {
    const int token = bands[i].token, rows = bands[i].rows, head = bands[i].head;
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      ptx::prefetch_tile(map, ragged_tile(token, rows, head, 64 * tile));
    }
  }
}

// A warpgroup's 64 rows as a left operand, in shared memory or taken from there into registers.
template <int kSize, bool kInRegisters>
struct KeptRows {
  Fragment fragments[kInRegisters ? kSize / 16 : 1];

  DEVICE void take(const Tile* tiles, int warp) {
    if constexpr (kInRegisters) {
#pragma unroll
      for (int step = 0; step < kSize / 16; ++step) {
        load_fragment(fragments[step], tiles[step / 4], warp, step % 4);
      }
      hopper::pin(fragments);
    }
  }

  // d = these rows times the panels' transpose.
  template <class Element, int kRows>
  DEVICE void start_abt(float (&d)[kRows / 2], const Tile* tiles,
                        const Panel<kRows>* panels) const {
    constexpr int kApart = sizeof(Panel<kRows>);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kSize / 16; ++step) {
      const uint64_t b = hopper::describe(reinterpret_cast<const Tile*>(panels),
                                          step / 4 * kApart + step % 4 * 32, kApart);
      if constexpr (kInRegisters) ptx::wgmma<Element, false>(d, fragments[step], b, step > 0);
      else ptx::wgmma<Element, false>(d, hopper::describe_columns(tiles, step), b, step > 0);
    }
    ptx::wgmma_commit();
  }
};

// d = a times the panels, or d += that.
template <class Element, int kCount, int kRows>
DEVICE void start_ab(float (&d)[kCount], const Fragment (&a)[kRows / 16],
                     const Panel<kRows>* panels, bool add) {
  ptx::wgmma_fence();
#pragma unroll
  for (int step = 0; step < kRows / 16; ++step) {
    const uint64_t b = hopper::describe(reinterpret_cast<const Tile*>(panels), step * 16 * 128,
                                        sizeof(Panel<kRows>));
    ptx::wgmma<Element, true>(d, a[step], b, add || step > 0);
  }
  ptx::wgmma_commit();
}

// The warpgroups take turns to start their products, so that each one's arithmetic runs under the
// others' products. They use the named barriers from 1 to kGroups.
template <int kGroups, bool kWanted>
struct Turns {
  int group;

  DEVICE void open() const {
    if (group == kGroups - 1) pass();
  }
  DEVICE void await() const {
    if constexpr (kWanted) ptx::sync_threads(1 + group, 256);
  }
  DEVICE void pass() const {
    if constexpr (kWanted) ptx::arrive_threads(group + 1 < kGroups ? group + 2 : 1, 256);
  }
  // Leaves no barrier half full.
  DEVICE void close() const {
    if (group == 0) await();
  }
};

}  // namespace attention
