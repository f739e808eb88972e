// Generated from tools/kernels/delta/fix_up.cuh. Do not edit.
// The state fix-up (cuts.cuh) for any head size, as a kernel of its own. A block keeps a slice of
// 16 rows, and reads M from L2 straight into registers: at K = 256 it would fit in no shared
// memory.
#pragma once

#include "delta/cuts.cuh"

namespace delta {

DEVICE Float4 rounded_to_tf32(const Float4& four) {
  Float4 rounded;
  for (int i = 0; i < 4; ++i) rounded.of[i] = ptx::from_bits(ptx::to_tf32(four.of[i]));
  return rounded;
}

template <int kMostKeyDim>
struct SliceFixUp {
  static constexpr int kTurns = kMostKeyDim / 128;  // 8 warps take 16 columns each at a time

  using Part = Float4[kTurns][2];  // a lane's four neighbours in its upper and its lower row
  using Rounded = float[2][16][kMostKeyDim + 4];

  Rounded& rounded;  // the slice, for this step and the next
  int key_dim;
  int warp = warp_index(), lane = lane_index();
  uint32_t step = 0;  // counts on through all of the block's sequences

  DEVICE int first_column(int turn) const { return 128 * turn + 16 * warp; }

  // Calls visit(this lane's four in `part`, their row, their first column).
  template <class Visit>
  DEVICE void for_each(Part& part, Visit visit) const {
#pragma unroll
    for (int i = 0; i < 2 * kTurns; ++i) {
      if (first_column(i / 2) >= key_dim) continue;
      visit(part[i / 2][i % 2], i % 2 * 8 + lane / 4, first_column(i / 2) + lane % 4 * 4);
    }
  }

  template <bool kStore>
  DEVICE void move_slice(Part& part, float* slice) const {
    for_each(part, [&](Float4& four, int row, int column) {
      Float4& stored = *reinterpret_cast<Float4*>(slice + row * key_dim + column);
      if constexpr (kStore) stored = four;
      else four = stored;
    });
  }

  DEVICE void publish(Part& part) {
    ++step;
    for_each(part, [&](Float4 four, int row, int column) {
      *reinterpret_cast<Float4*>(&rounded[step % 2][row][column]) = rounded_to_tf32(four);
    });
    ptx::sync_block();
  }

  // own = own M + n, for one turn's columns. One product takes the even ones, the other the odd.
  DEVICE void advance(Float4 (&own)[2], const Float4 (&n)[2], const float* m, int first) const {
    ptx::Float2 b[kMostKeyDim / 4];
    const float* top = m + lane % 4 * key_dim + first + lane / 4 * 2;
#pragma unroll
    for (int i = 0; i < kMostKeyDim / 4; ++i) {
      if (i / 8 * 32 < key_dim) b[i] = *reinterpret_cast<const ptx::Float2*>(top + 4 * i * key_dim);
    }
    float diagonal[4];
    for (int i = 0; i < 4; ++i) diagonal[i] = m[(first + lane % 4 * 4 + i) * (key_dim + 1)];

    const uint32_t row = ptx::shared_address(&rounded[step % 2][lane % 16][lane / 16 * 4]);
    float sums[2][4] = {};
#pragma unroll
    for (int i = 0; i < kMostKeyDim / 4; i += 2) {
      if (i / 8 * 32 >= key_dim) continue;
      uint32_t a[4];
      ptx::load_matrices<false>(a, row + 4 * i * sizeof(float));
      ptx::mma_tf32(sums[0], a, ptx::to_tf32(b[i].x), ptx::to_tf32(b[i + 1].x));
      ptx::mma_tf32(sums[1], a, ptx::to_tf32(b[i].y), ptx::to_tf32(b[i + 1].y));
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int lower = i / 4, column = i % 4;
      const float dropped = diagonal[column] - ptx::from_bits(ptx::to_tf32(diagonal[column]));
      float& x = own[lower].of[column];
      x = across_segment(x, n[lower].of[column], sums[column % 2][2 * lower + column / 2], dropped);
    }
  }

  // `slice` and `m` are those of the first cut, whose state is already true.
  DEVICE void walk(float* slice, const float* m, int64_t stride, int cuts) {
    Part own = {}, n = {};
    move_slice<false>(own, slice);
#pragma unroll 1
    for (int cut = 1; cut < cuts; ++cut) {
      move_slice<false>(n, slice + cut * stride);
      publish(own);
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        if (first_column(turn) >= key_dim) continue;
        advance(own[turn], n[turn], m + cut * stride, first_column(turn));
      }
      move_slice<true>(own, slice + cut * stride);
    }
  }
};

// The blocks are `groups` fix-up groups, which take the sequences with middle segments in turn. The
// states lie `shift` floats after the plan's.
template <int kMostKeyDim, class Traits>
DEVICE void fix_up_slices(const typename Traits::Args& args, const LaunchPlan& plan, int groups,
                          int block = ptx::block_index(), int64_t shift = 0) {
  using FixUp = SliceFixUp<kMostKeyDim>;
  FixUp fix_up{ptx::shared_memory<typename FixUp::Rounded>(), plan.state_layout.row};
  ptx::allow_next_kernel();
  ptx::wait_previous_kernel();

  const int slices = args.value_dim / 16, heads = args.heads;
  const int slice = block % slices, head = block / slices % heads;
  int until_own = block / slices / heads;
  for (SequenceScan<Traits> scan{args, 0}; !scan.done();) {
    const Sequence s = scan.next();
    for (uint32_t lanes = lanes_to_fix_up(s); lanes; lanes &= lanes - 1, --until_own) {
      if (until_own > 0) continue;
      until_own = groups;
      const int lane = ptx::lowest_bit(lanes);
      const int64_t first = int64_t{ptx::shuffle(s.first_cut, lane)} * heads + head;
      auto state_at = [&](int64_t index) {
        return plan.states + shift + index * plan.state_layout.elements;
      };
      fix_up.walk(state_at(plan.first_cut_state + first) + 16 * slice * plan.state_layout.row,
                  state_at(plan.first_transition + first),
                  int64_t{heads} * plan.state_layout.elements, ptx::shuffle(s.segments, lane) - 1);
    }
  }
}

}  // namespace delta
