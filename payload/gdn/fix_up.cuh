// Generated from tools/kernels/gdn/fix_up.cuh. Do not edit.
// State fix-up: walks a cut sequence's middle segments, S_out = S_in M + N, leaving the true state
// at each cut in place of N. The state's rows are independent, so several blocks share a head.
// Products are in TF32, which has fp32's range and is four times as accurate as bf16 here.
//
// Fetching an M takes longer than using it. A block's warpgroups therefore take the steps in turn,
// each fetching its next M into registers while the others multiply.
#pragma once

#include "common/ring.cuh"
#include "gdn/sequences.cuh"
#include "ptx/matrix.cuh"

namespace gdn {

struct alignas(16) Float4 {
  float v[4];
};

struct FixUpShared {
  using Rows = float[kFixUpMostRows][kHeadDim + 8];  // padded against bank conflicts
  Rows exact[2], rounded[2];
  Ring<kFixUpGroups> published;
};

static_assert(sizeof(FixUpShared) <= kFixUpSharedBytes);

// Each warp makes 32 columns. The instruction's row and column orders are permuted throughout, to
// make accesses wide.
struct FixUp {
  static constexpr int kSlices = kHeadDim / 8;  // of the sum
  // A lane's part of 16 rows: rows lane / 4 and 8 below it, eight neighbouring columns.
  using Strip = Float4[2][2];

  FixUpShared& shared;
  int strips;
  int lane = lane_index();
  int group = warp_index() / 4;
  int warp_column = warp_index() % 4 * 32;
  uint32_t step = 0;  // counts on through all of the block's sequences

  template <int kStride>
  DEVICE Float4& element(float* rows, int strip, int i) const {
    float* row = rows + (16 * strip + i / 2 * 8 + lane / 4) * kStride;
    return *reinterpret_cast<Float4*>(row + warp_column + lane % 4 * 8 + i % 2 * 4);
  }

  DEVICE Float4& element(FixUpShared::Rows& rows, int strip, int i) const {
    return element<kHeadDim + 8>(reinterpret_cast<float*>(rows), strip, i);
  }

  DEVICE void load(Strip& own, float* rows, int strip) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) own[i / 2][i % 2] = element<kHeadDim>(rows, strip, i);
  }

  DEVICE static Float4 round(Float4 x) {
    for (float& value : x.v) value = ptx::from_bits(ptx::to_tf32(value));
    return x;
  }

  DEVICE void publish(const Strip& own, int strip) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      element(shared.exact[step % 2], strip, i) = own[i / 2][i % 2];
      element(shared.rounded[step % 2], strip, i) = round(own[i / 2][i % 2]);
    }
  }

  // A lane's part of M: two rows of each slice, four columns.
  struct Transition {
    Float4 rounded[kSlices][2];
    // What TF32 drops from the diagonal. Where little is forgotten, M is nearly the identity and
    // alike in every segment, so that rounding would add up linearly with the cuts.
    float dropped[8];
  };

  DEVICE void load(Transition& m, const float* matrix) const {
    const float* own = matrix + lane % 4 * 2 * kHeadDim + warp_column + lane / 4 * 4;
#pragma unroll
    for (int i = 0; i < 2 * kSlices; ++i) {
      m.rounded[i / 2][i % 2] = *reinterpret_cast<const Float4*>(own + (i / 2 * 8 + i % 2) * kHeadDim);
    }
#pragma unroll
    for (int c = 0; c < 8; ++c) m.dropped[c] = matrix[(warp_column + lane % 4 * 8 + c) * (kHeadDim + 1)];
#pragma unroll
    for (int i = 0; i < 2 * kSlices; ++i) m.rounded[i / 2][i % 2] = round(m.rounded[i / 2][i % 2]);
    for (float& value : m.dropped) value -= ptx::from_bits(ptx::to_tf32(value));
  }

  // own += (the previous step's rows) M
  DEVICE void add_product(Strip& own, const Transition& m, int strip) const {
    const uint32_t previous = (step + 1) % 2;
    const float* upper = &shared.rounded[previous][16 * strip + lane / 4][lane % 4 * 2];
    const float* lower = &shared.rounded[previous][16 * strip + lane / 4 + 8][lane % 4 * 2];
    float sums[4][4] = {};
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      const auto top = *reinterpret_cast<const ptx::Float2*>(upper + 8 * slice);
      const auto low = *reinterpret_cast<const ptx::Float2*>(lower + 8 * slice);
      const uint32_t a[4] = {ptx::to_bits(top.x), ptx::to_bits(low.x), ptx::to_bits(top.y),
                             ptx::to_bits(low.y)};
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        ptx::mma_tf32(sums[c], a, ptx::to_bits(m.rounded[slice][0].v[c]),
                      ptx::to_bits(m.rounded[slice][1].v[c]));
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Float4 exact = element(shared.exact[previous], strip, i);
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        own[i / 2][i % 2].v[c] += sums[c][i] + exact.v[c] * m.dropped[i % 2 * 4 + c];
      }
    }
  }

  // `rows` and `matrix` are those of the first cut, whose state is already true.
  DEVICE void walk(float* rows, const float* matrix, int64_t stride, int cuts) {
#pragma unroll 1
    for (int cut = 0; cut < cuts; ++cut, ++step, rows += stride, matrix += stride) {
      if (step % kFixUpGroups != static_cast<uint32_t>(group)) continue;
      Strip own;
      Transition m;
      load(own, rows, 0);
      if (cut > 0) load(m, matrix);
      if (step > 0) shared.published.wait(step - 1);
#pragma unroll 1
      for (int strip = 0; strip < strips; ++strip) {
        if (strip > 0) load(own, rows, strip);
        if (cut > 0) add_product(own, m, strip);
        publish(own, strip);
        if (strip == strips - 1) shared.published.arrive_warp(step);
#pragma unroll
        for (int i = 0; i < 4; ++i) element<kHeadDim>(rows, strip, i) = own[i / 2][i % 2];
      }
    }
  }
};

// The grid is a whole number of crews, which take the sequences that need a fix-up in turn.
template <class Args>
DEVICE void run_fix_up(const Args& args, const LaunchPlan& plan) {
  FixUpShared& shared = ptx::shared_memory<FixUpShared>();
  if (ptx::thread_index() == 0) shared.published.init(4);
  ptx::sync_block();
  ptx::allow_next_kernel();

  const int heads = args.heads, rows = args.fix_up_rows, blocks_per_head = kHeadDim / rows;
  const int crew_size = heads * blocks_per_head, crews = ptx::block_count() / crew_size;
  const int head = ptx::block_index() % crew_size / blocks_per_head;
  const int first_row = ptx::block_index() % blocks_per_head * rows;
  int turn = ptx::block_index() / crew_size;
  FixUp fix_up{shared, rows / 16};
  for (SequenceScan<Args> sequences{args, 0}; !sequences.done();) {
    const Sequence own = sequences.next();
    for (uint32_t lanes = ptx::ballot(own.segments > 2); lanes; lanes &= lanes - 1) {
      if (turn-- > 0) continue;
      turn = crews - 1;
      const int first_cut = ptx::shuffle(own.first_cut, ptx::lowest_bit(lanes));
      const int cuts = ptx::shuffle(own.segments - 1, ptx::lowest_bit(lanes));
      float* first = plan.states + (int64_t{first_cut} * heads + head) * kStateElements;
      ptx::wait_previous_kernel();
      fix_up.walk(first + int64_t{plan.first_cut_state} * kStateElements + first_row * kHeadDim,
                  first + int64_t{plan.first_transition} * kStateElements,
                  int64_t{heads} * kStateElements, cuts);
    }
  }
  // The next launch waits for this one alone, so this one must outlast the one before.
  ptx::wait_previous_kernel();
}

}  // namespace gdn
