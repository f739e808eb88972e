// Generated from tools/kernels/attention/backward/hopper/query_sums.cuh. Do not edit.
// dQ in one pass. Both warpgroups put their keys' dS in shared memory. A step later each multiplies
// it by K for one of that step's two blocks of 64 x 64, and TMA adds the block to the sums in
// global memory.
#pragma once

#include "attention/backward/hopper/shared.cuh"

namespace attention {

template <class Element, class P>
struct QuerySums {
  SharedStorage<P>& shared;
  const Call& call;
  const int group, warp;

  int first_query, first_head;        // of the job
  int token = 0, head = 0, rows = 0;  // the warp's share of the last step

  DEVICE int row_block() const { return P::kColumns > 64 ? group : 0; }
  DEVICE int column_block() const { return P::kColumns > 64 ? 0 : group; }

  DEVICE void begin(const Job<kBands>& job) {
    first_query = ptx::shuffle(job.origin + job.begin, 0);
    first_head = ptx::shuffle(job.head, 0);
    rows = 0;
  }

  // The product for step n - 1. At a job's first step that is junk, which is dropped.
  DEVICE void start(float (&dq)[32], uint32_t n) const {
    static_assert(P::kColumns * kHeadDim == kGroups * 64 * 64);
    shared.barriers.slopes_stored.wait(n - 1);
    const Tile* slopes = shared.slopes(n - 1, row_block());
    const Tile* keys = &ptx::shared_element(shared.tiles, ptx::opaque(column_block()));
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kBands; ++step) {
      const int offset = step / 4 * P::kKeptTiles * sizeof(Tile) + step % 4 * 16 * 128;
      ptx::wgmma<Element, true>(dq, hopper::describe_columns(slopes, step),
                                hopper::describe(keys, offset), step > 0);
    }
    ptx::wgmma_commit();
  }

  DEVICE void store_slopes(const Fragment (&ds)[P::kColumns / 16], uint32_t n) const {
#pragma unroll
    for (int block = 0; block < P::kColumns / 16; ++block) {
      store_fragment<true>(ds[block], shared.slopes(n, block / 4)[group], block % 4, warp);
    }
  }

  // Without the copies, ptxas would reorder the product's own registers to suit the stores.
  DEVICE void stage(const float (&dq)[32]) const {
    ptx::tma_wait_stores();
    ptx::sync_warp();
    const uint32_t lane = ptx::opaque(lane_index());
    const uint32_t first = lane / 4 * 16 + sum_piece(token + lane / 4, 0, lane % 4);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int chunk = i / 2, row = i % 2;
      const float* sums = dq + 8 * chunk + 2 * row;
      Float4* own = &ptx::shared_element(shared.staged(4 * group + warp), first ^ chunk % 2 * 4);
      own[128 * row + chunk / 2 * 8] = {ptx::fresh_copy(sums[0]), ptx::fresh_copy(sums[1]),
                                        ptx::fresh_copy(sums[4]), ptx::fresh_copy(sums[5])};
    }
  }

  DEVICE void send() const {
    ptx::fence_async_proxy();
    ptx::sync_warp();
    if (rows <= 0 || !ptx::elect_one()) return;
    ptx::bulk_add(q_sums_at(call, token, head, column_block()), shared.staged(4 * group + warp),
                  lesser(rows, kBandRows) * kSumColumns * sizeof(float));
    ptx::tma_commit_stores();
  }

  // Sends dQ(n - 1), and hands dS(n) on. That also tells the other warpgroup that it may replace
  // dS(n - 1).
  DEVICE void end_step(const Steps<P>& steps, uint32_t n) {
    send();
    shared.barriers.slopes_stored.arrive_warp(n);
    const int row = steps.column + 64 * row_block() + kBandRows * warp;
    token = first_query + row;
    head = first_head + steps.head;
    rows = steps.columns - row;
  }
};

}  // namespace attention
