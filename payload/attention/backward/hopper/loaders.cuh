// Generated from tools/kernels/attention/backward/hopper/loaders.cuh. Do not edit.
// The loading warpgroup has a warp for each streamed operand, one for the kept rows, and one for
// the terms of streamed queries.
#pragma once

#include "attention/backward/hopper/shared.cuh"

namespace attention {

template <class P>
struct Loaders {
  SharedStorage<P>& shared;
  const Parameters& parameters;

  // Calls visit(job, its number) for each job that the first warp claims. That warp claims as late
  // as it can, when it has started a job's last step, which keeps the blocks' shares even.
  template <bool kClaims, class Visit>
  DEVICE void for_each_job(Visit visit) const {
    typename P::template Jobs<kBands> jobs;
    for (uint32_t number = 0;; ++number) {
      Job<kBands>& job = shared.job(number);
      if constexpr (kClaims) {
        jobs.claim(job, parameters.call);
        shared.barriers.claimed.arrive_warp(number);
      } else {
        shared.barriers.claimed.wait(number);
      }
      if (ptx::shuffle(job.columns, 0) == kNoJob) return;
      visit(job, number);
    }
  }

  // Calls visit(job, steps, the step's number).
  template <bool kClaims, class Visit>
  DEVICE void for_each_step(Visit visit) const {
    uint32_t n = 0;
    for_each_job<kClaims>([&](const Job<kBands>& job, uint32_t) {
      for (Steps<P> steps(job);; steps.advance()) {
        visit(job, steps, n++);
        if (steps.last()) return;
      }
    });
  }

  template <int kWhich, int kStages, int kPanels>
  DEVICE void stream(Panel<P::kColumns> (&slots)[kStages][kPanels], Stream<kStages>& ring) const {
    const TensorMap& map = P::maps(parameters).streamed[kWhich];
    ptx::prefetch_map(map);
    for_each_step<kWhich == 0>([&](const Job<kBands>& job, const Steps<P>& steps, uint32_t n) {
      const int token = ptx::shuffle(job.origin + job.begin, 0) + steps.column;
      const int head = ptx::shuffle(job.head, 0) + steps.head;
      ring.await_room(n);
      ptx::sync_warp();
      if (!ptx::elect_one()) return;
      ptx::arrive_expecting(ring.loaded[n], sizeof(slots[0]));
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        ptx::tma_load(&slots[n % kStages][panel], map,
                      ragged_tile(steps.columns > 0 ? token : 0, steps.rows(), head, 64 * panel),
                      ring.loaded[n]);
      }
    });
  }

  DEVICE void keep() const {
    const TensorMap* maps = P::maps(parameters).kept;
    for_each_job<false>([&](const Job<kBands>& job, uint32_t number) {
      if (!ptx::elect_one()) return;
      if (P::kInRegisters < 2 && number > 0) {
        prefetch_bands<P::kFirstTiles>(maps[0], job.bands, kBands);
        if (P::kMakesFirst) prefetch_bands<P::kSecondTiles>(maps[1], job.bands, kBands);
      }
#pragma unroll 1
      for (int group = 0; group < kGroups; ++group) {
        Stream<1>& ring = shared.barriers.kept[group];
        const Band* bands = job.bands + 4 * group;
        ring.await_room(number);
        load_bands<P::kFirstTiles>(shared.kept(group, 0), maps[0], bands, ring.loaded[0]);
        if (!P::kMakesFirst) continue;
        load_bands<P::kSecondTiles>(shared.kept(group, 1), maps[1], bands, ring.loaded[0]);
      }
    });
  }

  DEVICE void stream_terms() const {
    for_each_step<false>([&](const Job<kBands>& job, const Steps<P>& steps, uint32_t n) {
      RowTerms terms[P::kColumns / 32];
#pragma unroll
      for (int i = 0; i < P::kColumns / 32; ++i) {
        const int column = steps.column + 32 * i + lane_index();
        terms[i] = terms_of_column(parameters.call, job, column, job.head + steps.head);
      }
      shared.barriers.first.await_room(n);
      auto& stored = ptx::shared_element(shared.terms, n % P::kFirstStages);
#pragma unroll
      for (int i = 0; i < P::kColumns / 32; ++i) {
        stored.shifts[i / 2][i % 2 * 32 + lane_index()] = terms[i].shift;
        stored.deltas[i / 2][i % 2 * 32 + lane_index()] = terms[i].delta;
      }
      shared.barriers.first.loaded.arrive_warp(n);
    });
  }

  DEVICE void run(int warp) const {
    if (warp == 0) stream<0>(shared.first, shared.barriers.first);
    else if (warp == 1) stream<1>(shared.second, shared.barriers.second);
    else if (warp == 2) keep();
    else if constexpr (P::kKeepsKeys) stream_terms();
  }
};

}  // namespace attention
