// Generated from tools/kernels/norm/portable/team.cuh. Do not edit.
// A thread's columns of its team's rows.
#pragma once

#include "common/access.cuh"
#include "common/piece.cuh"
#include "common/sigmoid.cuh"
#include "norm/portable/parameters.h"
#include "norm/terms.h"

namespace gated_norm {

template <class Element, int kThreads>
struct Team {
  using Columns = Piece<Element>;
  static constexpr bool kWide = kThreads == kWideThreads;
  static constexpr int kRows = kWide ? 1 : 2;

  struct Row {
    uint32_t token, head;
    bool exists;
  };

  const Parameters& p;
  uint32_t lanes, column;
  float weight[kLaneColumns] = {};

  DEVICE explicit Team(const Parameters& p)
      : p(p), lanes(1u << p.team_bits), column((ptx::thread_index() & (lanes - 1)) * kLaneColumns) {
    if (column >= p.args.size) return;
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) {
      weight[i] = decode(load_float_bits(p.args.weight, column + i), p.args.weight.dtype);
    }
  }

  // Every thread of the block makes the same count of calls.
  template <class Visit>
  DEVICE void for_each_step(Visit visit) const {
    const uint32_t teams = kThreads >> p.team_bits, span = p.args.block_rows;
    const uint32_t begin = ptx::block_index() * span, end = lesser(begin + span, p.rows);
#pragma unroll 1
    for (uint32_t first = begin; first < end; first += kRows * teams) {
      Row rows[kRows];
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const uint32_t index = first + i * teams + (ptx::thread_index() >> p.team_bits);
        const uint32_t token = divide(index, p.by_heads);
        rows[i] = {token, index - token * static_cast<uint32_t>(p.args.heads),
                   index < end && column < p.args.size};
      }
      visit(rows);
    }
  }

  // The launcher has checked that the strides fit 32 bits.
  DEVICE char* address(const Tensor<3>& tensor, const Row& row) const {
    const uint64_t offset = uint64_t{row.token} * static_cast<uint32_t>(tensor.stride[0]) +
                            uint64_t{row.head} * static_cast<uint32_t>(tensor.stride[1]) + column;
    return reinterpret_cast<char*>(ptx::in_global_memory(static_cast<Element*>(tensor.data)) +
                                   offset);
  }

  DEVICE Columns load(const Tensor<3>& tensor, const Row& row) const {
    Columns columns{};
    if (row.exists) columns = Columns::load(address(tensor, row));
    return columns;
  }

  // Turns each lane's sums into the row's means.
  template <int kCount>
  DEVICE void average(float (&sums)[kCount]) const {
#pragma unroll
    for (uint32_t bit = 1; bit < 32; bit *= 2) {
      if (!kWide && bit >= lanes) break;
      for (float& sum : sums) sum += ptx::shuffle_xor(sum, bit);
    }
    if constexpr (kWide) {
      auto& shared = ptx::shared_memory<Storage<kThreads>>().warp_sums;
      const uint32_t warp = ptx::thread_index() / 32, warps = lanes / 32, lane = lane_index();
      ptx::sync_block();
      for (int i = 0; i < kCount; ++i) {
        if (lane == 0) shared[i][warp] = sums[i];
      }
      ptx::sync_block();
      for (int i = 0; i < kCount; ++i) {
        sums[i] = sum_over_lanes(lane < warps ? shared[i][(warp & ~(warps - 1)) + lane] : 0.0f);
      }
    }
    for (float& sum : sums) sum *= p.reciprocal_size;
  }

  DEVICE Gate<float> gate(float g) const { return {g, sigmoid(g), p.args.silu}; }
};

}  // namespace gated_norm
