// Generated from tools/kernels/attention/hopper/loaders.cuh. Do not edit.
// K, V and Q each have a warp that copies them in, so that none waits for another's buffer.
#pragma once

#include "attention/hopper/shared.cuh"
#include "common/ragged.cuh"

namespace attention {

// Rows past `rows` load as zeros, whatever the next sequence holds.
DEVICE ptx::Coordinates rows_at(int token, int rows, int head, int panel) {
  return ragged_tile(token, rows, head, 64 * panel);
}

template <class Columns>
DEVICE void load_rows(Columns (&panels)[kPanels], const TensorMap& map, int token, int rows,
                      int head, ptx::Barrier& loaded) {
  ptx::arrive_expecting(loaded, sizeof(panels));
#pragma unroll 1
  for (int panel = 0; panel < kPanels; ++panel) {
    ptx::tma_load(&panels[panel], map, rows_at(token, rows, head, panel), loaded);
  }
}

// The warp that loads keys also claims the jobs. It does so as late as it can, when it has started
// a job's last block, which keeps the blocks' shares even.
DEVICE void load_blocks(SharedStorage& shared, const Parameters& parameters, bool keys) {
  const TensorMap& map = keys ? parameters.k : parameters.v;
  Stream& stream = keys ? shared.keys : shared.values;
  auto& slots = keys ? shared.k : shared.v;
  JobQueue<kStrips, Args> queue{parameters.call};
  ptx::prefetch_map(map);
  ptx::wait_previous_kernel();

  for (uint32_t number = 0, n = 0;; ++number) {
    Job<kStrips>& job = shared.job(number);
    if (keys) {
      queue.claim(job);
      shared.claimed.arrive_warp(number);
    }
    shared.claimed.wait(number);
    const int head = job.kv_head, end = job.k_begin + job.keys;
    if (job.keys == kNoJob) return;
    int token = job.k_begin;
    do {
      if (n >= kStages) stream.used.wait(n - kStages);
      ptx::sync_warp();
      if (ptx::elect_one()) {
        load_rows(slots[n % kStages], map, token, lesser(end - token, kKeys), head,
                  stream.loaded[n]);
      }
      ++n;
      token += kKeys;
    } while (token < end);
  }
}

// One thread.
DEVICE void load_queries(SharedStorage& shared, const TensorMap& map) {
  ptx::prefetch_map(map);
  for (uint32_t number = 0;; ++number) {
    shared.claimed.wait(number);
    const Job<kStrips>& job = shared.job(number);
    if (job.keys == kNoJob) return;
    // Queries that stay in shared memory can be replaced only just before the next are needed.
    if (!variant::kQueriesInRegisters && number > 0) {
#pragma unroll 1
      for (int i = 0; i < kStrips * kPanels; ++i) {
        const Strip strip = job.strips[i / kPanels];
        ptx::prefetch_tile(map, rows_at(strip.token, strip.rows, strip.head, i % kPanels));
      }
    }
#pragma unroll 1
    for (int i = 0; i < kStrips; ++i) {
      const Strip strip = job.strips[i];
      if (number > 0) shared.queries_used[i].wait(number - 1);
      load_rows(shared.q[i], map, strip.token, strip.rows, strip.head, shared.queries_loaded[i][0]);
    }
  }
}

}  // namespace attention
