// The block's shared memory. Chunks are numbered in the order the block works on them, and chunk
// n uses slot n % depth of each ring.
#pragma once

#include "common/ring.cuh"
#include "gdn/gates.cuh"
#include "gdn/prefill/portable/parameters.h"

namespace gdn {

struct Header {
  Chunk chunks[kMostSlots];
  Sequence sequences[32];
  float norms[2][kChunk];  // each Gram warp's own

  // In the order of a chunk's life. Every lane arrives for itself.
  Ring<kMostSlots> planned;
  Ring<kMostSlots> gates_ready;
  Ring<kMostSlots> loaded;  // K, Q and the gates with the norms folded in
  Ring<kMostSlots> gram_ready;
  Ring<kMostSlots> matrices_ready;
  Ring<kMostSlots> matrices_used;
  Ring<kMostSlots> consumed;

  DEVICE void init_barriers(int state_threads) {
    planned.init(16);
    gates_ready.init(16);
    loaded.init(64);
    gram_ready.init(32);
    matrices_ready.init(64);
    matrices_used.init(state_threads);
    consumed.init(state_threads);
  }
};

static_assert(sizeof(Header) <= kHeaderBytes && sizeof(Gates) <= kGatesBytes &&
              sizeof(Tile) == kTileBytes);

struct SharedStorage {
  Header& header;
  const SharedLayout& layout;

  template <class Value>
  DEVICE Value* at(uint32_t offset) const {
    return reinterpret_cast<Value*>(reinterpret_cast<char*>(&header) + offset);
  }

  DEVICE Header* operator->() const { return &header; }
  DEVICE uint32_t slot(uint32_t n) const { return n & (layout.slots - 1); }
  DEVICE Chunk& chunk(uint32_t n) const { return header.chunks[slot(n)]; }
  DEVICE Gates& gates(uint32_t n) const { return *at<Gates>(kHeaderBytes + slot(n) * kGatesBytes); }
  DEVICE Tile* v() const { return at<Tile>(layout.values); }

  DEVICE Tile* k_or_q(uint32_t n, bool q) const {
    const uint32_t stage = layout.stages == 3 ? n % 3 : n & (layout.stages - 1);
    return at<Tile>(layout.keys + (2 * stage + q) * layout.key_bytes);
  }

  // The two triangles share five rows of blocks. T, at first A, lies in the lower four. Block
  // (i, j) of P is at (j, i) of the upper four.
  DEVICE Tile* t_or_p(uint32_t n, bool p) const {
    const uint32_t stage = n & (layout.matrix_stages - 1);
    return at<Tile>(layout.matrices + stage * kMatricesBytes + (p ? 0 : 2048));
  }

  // Waits for chunk n's orders. The shuffle tells the compiler that the warp takes one branch.
  DEVICE Pass await(uint32_t n) const {
    header.planned.wait(n);
    return static_cast<Pass>(ptx::shuffle(static_cast<int>(chunk(n).pass), 0));
  }
};

}  // namespace gdn
