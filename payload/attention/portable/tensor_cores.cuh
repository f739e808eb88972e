// Generated from tools/kernels/attention/portable/tensor_cores.cuh. Do not edit.
// The two products in bf16 or fp16, by mma.sync. V arrives while the scores are computed, and the
// next K while the sums are.
#pragma once

#include "attention/output.cuh"
#include "attention/portable/parameters.h"
#include "common/tile.cuh"
#include "ptx/copy.cuh"

namespace attention {

template <class Element>
struct TensorCores {
  static constexpr int kKeys = 64;

  const Args& args;
  const Job<1>& job;
  Tile* tiles;
  int warp;
  int panels = divide_up(args.head_dim, 64);

  DEVICE Tile* q() const { return tiles; }
  DEVICE Tile* k() const { return tiles + panels; }
  DEVICE Tile* v() const { return tiles + 2 * panels; }

  // Rows past `rows` and columns past the head size become zeros.
  DEVICE void copy(Tile* into, const Tensor<3>& tensor, int token, int rows, int head) const {
    const int row = ptx::thread_index() / 8, piece = ptx::thread_index() % 8;
    const Element* from = row_address<Element>(tensor, token + row, head) + 8 * piece;
    const uint32_t to = ptx::shared_address(into) + row * 128 + (piece ^ row % 8) * 16;
#pragma unroll 1
    for (int panel = 0; panel < panels; ++panel) {
#pragma unroll
      for (int down = 0; down < 64; down += 16) {
        ptx::copy_async(to + panel * sizeof(Tile) + down * 128,
                        from + 64 * panel + down * tensor.stride[0],
                        row + down < rows && 64 * panel + 8 * piece < args.head_dim);
      }
    }
    ptx::commit_copies();
  }

  DEVICE void copy_block(Tile* into, const Tensor<3>& tensor, int key) const {
    copy(into, tensor, job.k_begin + key, job.keys - key, job.kv_head);
  }

  // Also: every warp has finished with what the next copy replaces.
  DEVICE static void await_copies() {
    ptx::wait_copies<0>();
    ptx::sync_block();
  }

  // Adds a b^T to the eight sums of a block.
  DEVICE static void multiply(float* sums, const Fragment& a, const Fragment& b) {
    ptx::mma<Element>(sums, a, b[kTopLeft], b[kTopRight]);
    ptx::mma<Element>(sums + 4, a, b[kBottomLeft], b[kBottomRight]);
  }

  DEVICE void begin() const {
    const Strip& strip = job.strips[0];
    copy(q(), args.q, strip.token, strip.rows, strip.head);
    copy_block(k(), args.k, 0);
  }

  DEVICE void add_scores(float (&s)[kKeys / 2], int key) const {
    await_copies();
    copy_block(v(), args.v, key);
#pragma unroll 1
    for (int panel = 0; panel < panels; ++panel) {
#pragma unroll
      for (int step = 0; step < 4; ++step) {
        Fragment queries, keys;
        load_fragment(queries, q()[panel], warp, step);
#pragma unroll
        for (int column = 0; column < 4; ++column) {
          load_fragment(keys, k()[panel], column, step);
          multiply(s + 8 * column, queries, keys);
        }
      }
    }
  }

  DEVICE void add_values(float (&o)[32 * kMostPanels], const float (&s)[kKeys / 2], int key) const {
    Fragment weights[4];
#pragma unroll
    for (int step = 0; step < 4; ++step) pack_fragment<Element>(weights[step], s, step);
    await_copies();
    if (key + kKeys < job.keys) copy_block(k(), args.k, key + kKeys);
#pragma unroll
    for (int panel = 0; panel < kMostPanels; ++panel) {
      if (panel >= panels) break;
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        Fragment values;
        load_fragment<true>(values, v()[panel], i / 4, i % 4);
        multiply(o + 32 * panel + 8 * (i % 4), weights[i / 4], values);
      }
    }
  }
};

}  // namespace attention
