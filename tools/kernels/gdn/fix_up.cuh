// State fix-up: walks a cut sequence's middle segments, S_out = S_in M + N, leaving the true state
// at each cut in place of N. The state's rows are independent, so four blocks share a head.
// Products are in TF32, which has fp32's range and is four times as accurate as bf16 here.
#pragma once

#include "gdn/sequences.cuh"
#include "ptx/matrix.cuh"

namespace gdn {
namespace fix_up {

constexpr int kRowTiles = kFixUpRows / 16;
constexpr int kSteps = kHeadDim / 8;

struct alignas(16) Float4 {
  float v[4];
};

// A lane's part of the block's rows: row 8 * i + lane / 4, four columns of its warp's sixteen.
// The instruction's row and column orders are permuted throughout to make accesses wide.
using Rows = Float4[2 * kRowTiles];
// A lane's part of M: two rows of each step of eight, two columns.
using Transition = ptx::Float2[kSteps][2];

DEVICE int own_row(int i) { return 8 * i + lane_index() / 4; }
DEVICE int own_column() { return ptx::thread_index() / 32 * 16 + lane_index() % 4 * 4; }

DEVICE Float4& in_rows(float* rows, int i) {
  return *reinterpret_cast<Float4*>(rows + own_row(i) * kHeadDim + own_column());
}

DEVICE void load_rows(Rows& own, float* rows) {
#pragma unroll
  for (int i = 0; i < 2 * kRowTiles; ++i) own[i] = in_rows(rows, i);
}

DEVICE void load_transition(Transition& m, const float* matrix) {
  const float* own = matrix + lane_index() % 4 * 2 * kHeadDim + ptx::thread_index() / 32 * 16 +
                     lane_index() / 4 * 2;
#pragma unroll
  for (int row = 0; row < 2 * kSteps; ++row) {
    const float* at = own + (row / 2 * 8 + row % 2) * kHeadDim;
    m[row / 2][row % 2] = *reinterpret_cast<const ptx::Float2*>(at);
  }
}

DEVICE void load_diagonal(Float4& diagonal, const float* matrix) {
#pragma unroll
  for (int c = 0; c < 4; ++c) diagonal.v[c] = matrix[(own_column() + c) * (kHeadDim + 1)];
}

// own = N + own * (what TF32 drops from M's diagonal). Where little is forgotten, M is nearly the
// identity and alike in every segment, so that rounding would add up linearly with the cuts.
DEVICE void begin_sum(Rows& own, const Rows& n, const Float4& diagonal) {
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    const float dropped = diagonal.v[c] - ptx::from_bits(ptx::to_tf32(diagonal.v[c]));
#pragma unroll
    for (int i = 0; i < 2 * kRowTiles; ++i) own[i].v[c] = n[i].v[c] + own[i].v[c] * dropped;
  }
}

DEVICE void publish(FixUpShared::Rows& shared, const Rows& own) {
#pragma unroll
  for (int i = 0; i < 2 * kRowTiles; ++i) {
    Float4 rounded;
#pragma unroll
    for (int c = 0; c < 4; ++c) rounded.v[c] = ptx::from_bits(ptx::to_tf32(own[i].v[c]));
    *reinterpret_cast<Float4*>(&shared[own_row(i)][own_column()]) = rounded;
  }
  ptx::sync_block();
}

// own += shared M, for one step of eight. b holds M's even columns, then its odd ones.
DEVICE void multiply_step(Rows& own, const FixUpShared::Rows& shared, const uint32_t (&b)[2][2],
                          int step) {
#pragma unroll
  for (int tile = 0; tile < kRowTiles; ++tile) {
    const int column = 8 * step + lane_index() % 4 * 2;
    const auto top = *reinterpret_cast<const ptx::Float2*>(&shared[own_row(2 * tile)][column]);
    const auto low = *reinterpret_cast<const ptx::Float2*>(&shared[own_row(2 * tile + 1)][column]);
    const uint32_t a[4] = {ptx::to_bits(top.x), ptx::to_bits(low.x), ptx::to_bits(top.y),
                           ptx::to_bits(low.y)};
    float(&upper)[4] = own[2 * tile].v, (&lower)[4] = own[2 * tile + 1].v;
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      float d[4] = {upper[odd], upper[2 + odd], lower[odd], lower[2 + odd]};
      ptx::mma_tf32(d, a, b[odd][0], b[odd][1]);
      upper[odd] = d[0], upper[2 + odd] = d[1], lower[odd] = d[2], lower[2 + odd] = d[3];
    }
  }
}

// `rows` and `matrix` are those of the first cut; `stride` leads to the next.
DEVICE void walk(float* rows, const float* matrix, int64_t stride, int cuts) {
  FixUpShared& shared = ptx::shared_memory<FixUpShared>();
  Rows own, next;
  Transition m;
  Float4 diagonal;
  load_rows(own, rows);
  load_rows(next, rows + stride);
  load_diagonal(diagonal, matrix + stride);
  load_transition(m, matrix + stride);
#pragma unroll 1
  for (int cut = 1; cut < cuts; ++cut) {
    publish(shared.rows[cut % 2], own);
    uint32_t b[kSteps][2][2];
#pragma unroll
    for (int row = 0; row < 2 * kSteps; ++row) {
      b[row / 2][0][row % 2] = ptx::to_tf32(m[row / 2][row % 2].x);
      b[row / 2][1][row % 2] = ptx::to_tf32(m[row / 2][row % 2].y);
    }
    begin_sum(own, next, diagonal);
    // All at once: loads between the products would each be waited for.
    if (cut + 1 < cuts) {
      load_rows(next, rows + (cut + 1) * stride);
      load_transition(m, matrix + (cut + 1) * stride);
      load_diagonal(diagonal, matrix + (cut + 1) * stride);
    }
#pragma unroll
    for (int step = 0; step < kSteps; ++step) multiply_step(own, shared.rows[cut % 2], b[step], step);
#pragma unroll
    for (int i = 0; i < 2 * kRowTiles; ++i) in_rows(rows + cut * stride, i) = own[i];
  }
  ptx::sync_block();
}

}  // namespace fix_up

// The grid is a whole number of crews, which take the sequences that need a fix-up in turn.
template <class Args>
DEVICE void run_fix_up(const Args& args, const LaunchPlan& plan) {
  ptx::allow_next_kernel();
  const int heads = args.heads, crew_size = heads * kFixUpBlocksPerHead;
  const int crews = ptx::block_count() / crew_size, member = ptx::block_index() % crew_size;
  const int head = member / kFixUpBlocksPerHead;
  const int first_row = member % kFixUpBlocksPerHead * kFixUpRows;
  int turn = ptx::block_index() / crew_size;
  for (SequenceScan<Args> sequences{args, 0}; !sequences.done();) {
    const Sequence own = sequences.next();
    for (uint32_t lanes = ptx::ballot(own.segments > 2); lanes; lanes &= lanes - 1) {
      if (turn-- > 0) continue;
      turn = crews - 1;
      const int first_cut = ptx::shuffle(own.first_cut, ptx::lowest_bit(lanes));
      const int cuts = ptx::shuffle(own.segments - 1, ptx::lowest_bit(lanes));
      float* first = plan.states + (int64_t{first_cut} * heads + head) * kStateElements;
      ptx::wait_previous_kernel();
      fix_up::walk(first + int64_t{plan.first_cut_state} * kStateElements + first_row * kHeadDim,
                   first + int64_t{plan.first_transition} * kStateElements,
                   int64_t{heads} * kStateElements, cuts);
    }
  }
  // The next launch waits for this one alone, so this one must outlast the one before.
  ptx::wait_previous_kernel();
}

}  // namespace gdn
