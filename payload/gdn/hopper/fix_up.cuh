// Generated from tools/kernels/gdn/hopper/fix_up.cuh. Do not edit.
// The state fix-up (delta/cuts.cuh). The state's rows are independent, so a head is several slices.
//
// It opens the second round, on the state warps, in the memory of the tiles. Blocks draw slices
// until none is left, so none waits for a later block that has not started.
#pragma once

#include "delta/cuts.cuh"
#include "gdn/hopper/round_sync.cuh"
#include "gdn/hopper/workspace.cuh"

namespace gdn {

// A warpgroup takes 16 rows, and each warp 32 of their columns.
struct FixUp {
  using Part = Float4[4];  // a lane's share of those, as in StoredRows

  struct Segment {
    StoredTransition m;
    StoredRows n[2];
  };

  struct Buffers {
    Segment segments[kFixUpStages];
    // The slice for the next step, and the largest magnitude that each warp has in each row.
    Tile::Piece rounded[2][kHeadDim / 16][32];
    Float4 largest[2][16];
  };
  static_assert(sizeof(Buffers) <= sizeof(SharedStorage::keys) + sizeof(SharedStorage::stages));

  SharedStorage& shared;
  const Args& args;
  const LaunchPlan& plan;
  int group, warp;
  Buffers& buffers = reinterpret_cast<Buffers&>(shared);
  uint32_t lane = ptx::opaque(lane_index());
  float row_scales[2] = {};
  uint32_t step = 0;  // counts on through all of the block's slices

  DEVICE int threads() const { return 8 * args.fix_up_rows; }
  DEVICE void sync() const { ptx::sync_threads(kFixUpBarrier, threads()); }

  DEVICE Segment& segment(uint32_t of_step) const {
    return ptx::shared_element(buffers.segments, of_step % kFixUpStages);
  }

  // Rounds the slice to fp16, with a scale for each row.
  DEVICE void publish(const Part& part) {
    Float4(&largest)[16] = buffers.largest[group];
    for (int lower = 0; lower < 2; ++lower) {
      float own = 0.0f;
      for (int i = 0; i < 8; ++i) {
        own = ptx::maximum(own, ptx::magnitude(part[i / 2].of[i % 2 * 2 + lower]));
      }
      for (int other = 1; other < 4; other *= 2) {
        own = ptx::maximum(own, ptx::shuffle(own, lane ^ other));
      }
      if (lane % 4 == 0) largest[8 * lower + lane / 4].of[warp] = own;
    }
    sync();
    Tile::Piece rounded[2];
    for (int lower = 0; lower < 2; ++lower) {
      const auto [a, b, c, d] = largest[8 * lower + lane / 4].of;
      const Scale scale(ptx::maximum(ptx::maximum(a, b), ptx::maximum(c, d)));
      row_scales[lower] = scale.back;
      for (int i = 0; i < 4; ++i) {
        rounded[i / 2].pairs[i % 2 * 2 + lower] = ptx::pack<ptx::Fp16>(
            part[i].of[lower] * scale.forth, part[i].of[2 + lower] * scale.forth);
      }
    }
    for (int i = 0; i < 2; ++i) buffers.rounded[group][2 * warp + i][lane] = rounded[i];
    sync();
  }

  // own = own M + N
  DEVICE void advance(Part& own) const {
    auto& [m, n] = segment(step);
    float sums[4][4] = {};
    shared.transitions_loaded.wait(step);
#pragma unroll
    for (int k = 0; k < kHeadDim / 16; ++k) {
      const Tile::Piece left = buffers.rounded[group][k][lane];
      for (int i = 0; i < 2; ++i) {
        const Tile::Piece right = m.fragments[2 * warp + i][k][lane];
        for (int j = 0; j < 2; ++j) {
          ptx::mma<ptx::Fp16>(sums[2 * i + j], left.pairs, right.pairs[j], right.pairs[2 + j]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int block = 4 * warp + i;
      const Float4 added = n[group].own(block);
      for (int j = 0; j < 4; ++j) {
        const float product = sums[i][swapped(j)] * m.scales[block / 2] * row_scales[j % 2];
        const float diagonal = m.diagonal[8 * block + lane % 4 * 2 + j / 2];
        own[i].of[j] = across_segment(own[i].of[j], added.of[j], product, diagonal);
      }
    }
  }

  DEVICE void start_loading(uint32_t for_step, int cut_state, int first_row) const {
    if (group + warp != 0 || !ptx::elect_one()) return;
    auto& [m, n] = segment(for_step);
    ptx::Barrier& loaded = shared.transitions_loaded[for_step];
    const int slice_bytes = args.fix_up_rows / 16 * sizeof(StoredRows);
    ptx::arrive_expecting(loaded, sizeof(m) + slice_bytes);
    ptx::bulk_load(&m, &stored_transition(plan, cut_state), sizeof(m), loaded);
    ptx::bulk_load(n, stored_state(plan, cut_state) + first_row / 16, slice_bytes, loaded);
  }

  // From the first cut, whose state is already true.
  DEVICE void walk(int first_state, int first_row, int cuts) {
    const int heads = args.heads;
    constexpr int kAhead = kFixUpStages;
    auto rows_at = [&](int cut) -> StoredRows& {
      return stored_state(plan, first_state + cut * heads)[first_row / 16 + group];
    };
    Part own;
    for (int i = 0; i < 4; ++i) own[i] = rows_at(0).own(4 * warp + i);
#pragma unroll 1
    for (int cut = 1; cut < lesser(cuts, 1 + kAhead); ++cut) {
      start_loading(step + cut - 1, first_state + cut * heads, first_row);
    }
    publish(own);
#pragma unroll 1
    for (int cut = 1; cut < cuts; ++cut) {
      advance(own);
      ++step;
      for (int i = 0; i < 4; ++i) rows_at(cut).own(4 * warp + i) = own[i];
      if (cut + 1 == cuts) break;
      publish(own);
      if (cut + kAhead < cuts) {
        start_loading(step + kAhead - 1, first_state + (cut + kAhead) * heads, first_row);
      }
    }
  }

  // Reports the last slice, if there was one.
  DEVICE int draw_slice(bool finished) const {
    sync();
    if (finished && ptx::thread_index() == 0) ptx::add_release(&plan.counters[kSlicesFinished], 1);
    if (ptx::thread_index() == 32) shared.slice = ptx::add_release(&plan.counters[kSlicesDrawn], 1);
    sync();
    return ptx::shuffle(shared.slice, 0);
  }

  // Returns how many slices the round has.
  template <class Traits>
  DEVICE int run() {
    const int heads = args.heads, shift = args.fix_up_rows == 16 ? 3 : 2;  // slices of a head
    int passed = 0, slice = -1;
    for (SequenceScan<Traits> sequences{args, 0}; !sequences.done();) {
      const Sequence own = sequences.next();
      for (uint32_t lanes = lanes_to_fix_up(own); lanes; lanes &= lanes - 1) {
        const int first_cut = ptx::shuffle(own.first_cut, ptx::lowest_bit(lanes));
        const int cuts = ptx::shuffle(own.segments - 1, ptx::lowest_bit(lanes));
        if (slice < 0) {
          await_summaries(args, plan, threads());
          slice = draw_slice(false);
        }
        for (; slice < passed + (heads << shift); slice = draw_slice(true)) {
          const uint32_t head = (slice - passed) >> shift;
          const uint32_t first_row = slice * args.fix_up_rows % kHeadDim;
          walk(plan.first_cut_state + first_cut * heads + head, first_row, cuts);
        }
        passed += heads << shift;
      }
    }
    if (slice < 0) await_summaries(args, plan, threads());
    ptx::fence_async_proxy();  // TMA writes the tiles next.
    return passed;
  }
};

// Where the loader and the inverters meet the state warps.
DEVICE void await_free_tiles(const Args& args) {
  ptx::sync_threads(kTilesFree, 32 * (1 + kInverseWarps + (kStateWarps >> args.split_values)));
}

// The state warps' first job in the second round.
template <class Traits>
DEVICE void fix_up_states(SharedStorage& shared, const Problem& problem, int group, int warp) {
  const auto& [args, gates, plan] = problem;
  int slices = 0;
  if (16 * group < args.fix_up_rows) slices = FixUp{shared, args, plan, group, warp}.run<Traits>();
  await_free_tiles(args);
  if (ptx::thread_index() == 0 && slices > 0) {
    ptx::wait_acquire(&plan.counters[kSlicesFinished], slices);
  }
  sync_state_warps(args);
}

}  // namespace gdn
