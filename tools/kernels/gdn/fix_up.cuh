// State fix-up: walks a cut sequence's middle segments, S_out = S_in M + N, leaving the true state
// at each cut in place of N. The state's rows are independent, so several blocks share a head.
// Products are in TF32, which has fp32's range and is four times as accurate as bf16 here.
#pragma once

#include "common/ring.cuh"
#include "gdn/sequences.cuh"
#include "ptx/matrix.cuh"
#include "ptx/tma.cuh"

namespace gdn {

struct alignas(128) FixUpShared {
  static constexpr uint32_t kStages = 2;
  float transitions[kStages][kHeadDim][kKeptRow];
  float rounded[2][kFixUpMostRows][kHeadDim + 4];  // the block's rows, for the next step
  Ring<kStages> loaded;
};

static_assert(sizeof(FixUpShared) <= kFixUpSharedBytes);

// Each warp keeps a 16 x 16 block of the state. A step is bound by its latency, so the blocks are
// small and the warps many.
struct FixUp {
  static constexpr int kBarrier = 1;
  using Part = ptx::Float2[4];  // a lane's pair in each quarter of the block

  FixUpShared& shared;
  int threads;
  uint32_t lane = lane_index();
  int first_row = warp_index() / 8 * 16;
  int first_column = warp_index() % 8 * 16;
  uint32_t step = 0;  // counts on through all of the block's sequences

  DEVICE int row(int quarter) const { return first_row + quarter % 2 * 8 + lane / 4; }
  DEVICE int column(int quarter) const { return first_column + quarter / 2 * 8 + lane % 4 * 2; }

  DEVICE ptx::Float2& element(float* rows, int quarter) const {
    return *reinterpret_cast<ptx::Float2*>(rows + row(quarter) * kKeptRow + column(quarter));
  }

  DEVICE void load(Part& part, float* rows) const {
    for (int quarter = 0; quarter < 4; ++quarter) part[quarter] = element(rows, quarter);
  }

  DEVICE void publish(const Part& own) const {
    for (int quarter = 0; quarter < 4; ++quarter) {
      reinterpret_cast<ptx::Float2&>(shared.rounded[step % 2][row(quarter)][column(quarter)]) = {
          ptx::from_bits(ptx::to_tf32(own[quarter].x)),
          ptx::from_bits(ptx::to_tf32(own[quarter].y))};
    }
    ptx::sync_threads(kBarrier, threads);
  }

  // The instruction drops the low 13 bits, so this rounds, in a third of to_tf32's instructions.
  // A NaN may get lost, but N comes from the same keys and has it too.
  DEVICE static uint32_t nudge(float x) { return ptx::to_bits(x) + 0x1000; }

  // own = own M + n
  DEVICE void advance(Part& own, const Part& n) const {
    const auto& m = shared.transitions[step % FixUpShared::kStages];
    const float* own_row = &shared.rounded[step % 2][first_row + lane % 16][lane / 16 * 4];
    shared.loaded.wait(step);
    float sums[2][4] = {};
#pragma unroll
    for (int k = 0; k < kHeadDim; k += 8) {
      uint32_t a[4];
      ptx::load_matrices<false>(a, ptx::shared_address(own_row) + k * sizeof(float));
      for (int right = 0; right < 2; ++right) {
        const uint32_t top = k + lane % 4, at = first_column + 8 * right + lane / 4;
        ptx::mma_tf32(sums[right], a, nudge(m[top][at]), nudge(m[top + 4][at]));
      }
    }
    // Where little is forgotten, M is nearly the identity and alike in every segment. What TF32
    // drops from its diagonal would then add up linearly with the cuts, so it is put back.
    auto dropped = [&](int i) { return m[i][i] - ptx::from_bits(nudge(m[i][i]) & ~0x1fffu); };
    for (int quarter = 0; quarter < 4; ++quarter) {
      const float* sum = &sums[quarter / 2][quarter % 2 * 2];
      own[quarter] = {n[quarter].x + (sum[0] + own[quarter].x * dropped(column(quarter))),
                      n[quarter].y + (sum[1] + own[quarter].y * dropped(column(quarter) + 1))};
    }
  }

  DEVICE void start_loading(uint32_t for_step, const float* matrix) const {
    if (ptx::thread_index() != 0) return;
    auto& stage = shared.transitions[for_step % FixUpShared::kStages];
    ptx::arrive_expecting(shared.loaded[for_step], sizeof(stage));
    ptx::bulk_load(stage, matrix, sizeof(stage), shared.loaded[for_step]);
  }

  // `rows` and `matrix` are those of the first cut, whose state is already true.
  DEVICE void walk(float* rows, const float* matrix, int64_t stride, int cuts) {
    static_assert(FixUpShared::kStages == 2);
    start_loading(step, matrix + stride);
    if (cuts > 2) start_loading(step + 1, matrix + 2 * stride);
    Part own, n;
    load(own, rows);
    load(n, rows + stride);
    publish(own);
#pragma unroll 1
    for (int cut = 1; cut < cuts; ++cut) {
      advance(own, n);
      if (cut + 1 < cuts) load(n, rows + (cut + 1) * stride);
      ++step;
      publish(own);
      if (cut + 2 < cuts) start_loading(step + 1, matrix + (cut + 2) * stride);
      for (int i = 0; i < 4; ++i) element(rows + cut * stride, i) = own[i];
    }
  }
};

// The grid is a whole number of crews, which take the sequences that need a fix-up in turn.
template <class Args>
DEVICE void run_fix_up(const Args& args, const LaunchPlan& plan) {
  FixUpShared& shared = ptx::shared_memory<FixUpShared>();
  if (ptx::thread_index() == 0) {
    shared.loaded.init(1);
    ptx::fence_async_proxy();
  }
  ptx::sync_block();
  ptx::allow_next_kernel();

  const int heads = args.heads, rows = args.fix_up_rows, blocks_per_head = kHeadDim / rows;
  const int crew_size = heads * blocks_per_head, crews = ptx::block_count() / crew_size;
  const int head = ptx::block_index() % crew_size / blocks_per_head;
  const int first_row = ptx::block_index() % blocks_per_head * rows;
  int turn = ptx::block_index() / crew_size;
  FixUp fix_up{shared, rows / 16 * 256};
  if (warp_index() * 32 >= fix_up.threads) return;
  for (SequenceScan<Args> sequences{args, 0}; !sequences.done();) {
    const Sequence own = sequences.next();
    for (uint32_t lanes = ptx::ballot(own.segments > 2); lanes; lanes &= lanes - 1) {
      if (turn-- > 0) continue;
      turn = crews - 1;
      const int first_cut = ptx::shuffle(own.first_cut, ptx::lowest_bit(lanes));
      const int cuts = ptx::shuffle(own.segments - 1, ptx::lowest_bit(lanes));
      float* first = plan.states + (int64_t{first_cut} * heads + head) * kKeptElements;
      ptx::wait_previous_kernel();
      fix_up.walk(first + int64_t{plan.first_cut_state} * kKeptElements + first_row * kKeptRow,
                  first + int64_t{plan.first_transition} * kKeptElements,
                  int64_t{heads} * kKeptElements, cuts);
    }
  }
  // The next launch waits for this one alone, so this one must outlast the one before.
  ptx::wait_previous_kernel();
}

}  // namespace gdn
