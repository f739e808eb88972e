// The state fix-up (delta/cuts.cuh). The state's rows are independent, so a head is several slices.
//
// It opens the second round, on the state warps, in the memory of the tiles. Blocks draw slices
// until none is left, so none waits for a later block that has not started.
#pragma once

#include "delta/cuts.cuh"
#include "gdn/prefill/hopper/round_sync.cuh"

namespace gdn {

// A warpgroup takes 16 rows, and each warp 32 of their columns. The columns are dealt out to the
// four products such that nearly every access is 16 bytes.
struct FixUp {
  static constexpr int kRoundedRow = kHeadDim + 4;

  using Part = Float4[2][2];  // two rows, 8 apart, of 8 neighbouring columns

  struct Buffers {
    float transitions[kFixUpStages][kHeadDim][kWorkspaceRow];
    float rounded[2][32][kRoundedRow];  // the slice, for the next step
  };
  static_assert(sizeof(Buffers) <= sizeof(SharedStorage::keys) + sizeof(SharedStorage::stages));

  SharedStorage& shared;
  const Args& args;
  const LaunchPlan& plan;
  int group, warp;
  Buffers& buffers = reinterpret_cast<Buffers&>(shared);
  uint32_t lane = ptx::opaque(lane_index());
  uint32_t own_column = 32 * warp + 8 * (lane % 4);
  uint32_t step = 0;  // counts on through all of the block's slices

  DEVICE int threads() const { return 8 * args.fix_up_rows; }
  DEVICE void sync() const { ptx::sync_threads(kFixUpBarrier, threads()); }

  // Calls visit(four of `part`, their place among rows of kRow floats).
  template <int kRow, class Visit>
  DEVICE void for_each_four(Part& part, float* rows, Visit visit) const {
    float* first = rows + (16 * group + lane / 4) * kRow + own_column;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      visit(part[i / 2][i % 2], reinterpret_cast<Float4*>(first + i / 2 * 8 * kRow)[i % 2]);
    }
  }

  DEVICE void load(Part& part, float* rows) const {
    for_each_four<kWorkspaceRow>(part, rows, [](Float4& own, Float4& stored) { own = stored; });
  }

  DEVICE void publish(Part& part) const {
    for_each_four<kRoundedRow>(part, buffers.rounded[step % 2][0],
                               [](Float4& own, Float4& place) { place = rounded_to_tf32(own); });
    sync();
  }

  // The instruction drops the low 13 bits, so this rounds, in a third of to_tf32's instructions.
  // A NaN may get lost, but N comes from the same keys and has it too.
  DEVICE static uint32_t nudge(float x) { return ptx::to_bits(x) + 0x1000; }

  // own = own M + n
  DEVICE void advance(Part& own, const Part& n) const {
    const float* own_row = &buffers.rounded[step % 2][16 * group + lane % 16][lane / 16 * 4];
    float sums[4][4] = {};
    const auto& m = buffers.transitions[step % kFixUpStages];
    const float* right = &m[lane % 4][32 * warp + lane / 4 * 4];
    shared.transitions_loaded.wait(step);
#pragma unroll
    for (int k = 0; k < kHeadDim; k += 8) {
      uint32_t a[4];
      ptx::load_matrices<false>(a, ptx::shared_address(own_row) + k * sizeof(float));
      const Float4 top = *reinterpret_cast<const Float4*>(right + k * kWorkspaceRow);
      const Float4 bottom = *reinterpret_cast<const Float4*>(right + (k + 4) * kWorkspaceRow);
      for (int i = 0; i < 4; ++i) ptx::mma_tf32(sums[i], a, nudge(top.of[i]), nudge(bottom.of[i]));
    }
    const float* diagonal = &m[own_column][own_column];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float entry = diagonal[i * (kWorkspaceRow + 1)];
      const float dropped = entry - ptx::from_bits(nudge(entry) & ~0x1fffu);
      for (int lower = 0; lower < 2; ++lower) {
        float& value = own[lower][i / 4].of[i % 4];
        value = across_segment(value, n[lower][i / 4].of[i % 4], sums[i % 4][2 * lower + i / 4],
                               dropped);
      }
    }
  }

  DEVICE void start_loading(uint32_t for_step, const float* matrix) const {
    if (group + warp != 0 || !ptx::elect_one()) return;
    auto& stage = buffers.transitions[for_step % kFixUpStages];
    ptx::arrive_expecting(shared.transitions_loaded[for_step], sizeof(stage));
    ptx::bulk_load(stage, matrix, sizeof(stage), shared.transitions_loaded[for_step]);
  }

  // `rows` and `matrix` are those of the first cut, whose state is already true.
  DEVICE void walk(float* rows, const float* matrix, int64_t stride, int cuts) {
    static_assert(kFixUpStages == 2);
    Part own, n;
    load(own, rows);
    load(n, rows + stride);
    start_loading(step, matrix + stride);
    if (cuts > 2) start_loading(step + 1, matrix + 2 * stride);
    publish(own);
#pragma unroll 1
    for (int cut = 1; cut < cuts; ++cut) {
      advance(own, n);
      if (cut + 1 < cuts) load(n, rows + (cut + 1) * stride);
      ++step;
      publish(own);
      if (cut + 2 < cuts) start_loading(step + 1, matrix + (cut + 2) * stride);
      for_each_four<kWorkspaceRow>(own, rows + cut * stride,
                                   [](Float4& four, Float4& stored) { stored = four; });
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
          float* first = plan.states + (int64_t{first_cut} * heads + head) * kWorkspaceElements;
          walk(first + int64_t{plan.first_cut_state} * kWorkspaceElements +
                   first_row * kWorkspaceRow,
               first + int64_t{plan.first_transition} * kWorkspaceElements,
               int64_t{heads} * kWorkspaceElements, cuts);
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
DEVICE void fix_up_states(SharedStorage& shared, const Problem& problem, int group, int warp) {
  const auto& [args, gates, plan] = problem;
  int slices = 0;
  if (16 * group < args.fix_up_rows) slices = FixUp{shared, args, plan, group, warp}.run();
  await_free_tiles(args);
  if (ptx::thread_index() == 0 && slices > 0) {
    ptx::wait_acquire(&plan.counters[kSlicesFinished], slices);
  }
  sync_state_warps(args);
}

}  // namespace gdn
