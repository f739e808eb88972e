// Generated from tools/kernels/residuals/portable/held.cuh. Do not edit.
// attend_blocks for few sources and queries, with a token's rows in one block's registers. Blocks
// start in the order of the rows in memory, as a copy's do, and reach its rate; teams that stay
// drift apart and fall some 5% short. A block lives for one token, so every instruction counts.
#pragma once

#include "residuals/portable/logits.cuh"

namespace residuals {

// Sums along a row, one for each of kSources rows. Neighbouring groups of lanes stand for the rows.
template <int kSources>
class RowSums {
 public:
  static constexpr int kRows = tile_rows_for(kSources), kGroupLanes = 32 / kRows;

  explicit DEVICE RowSums(int warps) : warps_(warps) {}

  static DEVICE int source() { return lane_index() / kGroupLanes; }

  // From every thread's share of each sum, the whole one for this lane's source.
  DEVICE float over_block(float (&shares)[kRows]) {
#pragma unroll
    for (int half = kRows / 2; half > 0; half /= 2) {  // Each step passes half of the rows across.
      const bool upper = lane_index() & half * kGroupLanes;
#pragma unroll
      for (int i = 0; i < half; ++i) {
        const float kept = upper ? shares[i + half] : shares[i];
        const float sent = upper ? shares[i] : shares[i + half];
        shares[i] = kept + ptx::shuffle_xor(sent, half * kGroupLanes);
      }
    }
    float sum = shares[0];
#pragma unroll
    for (int bit = 1; bit < kGroupLanes; bit *= 2) sum += ptx::shuffle_xor(sum, bit);
    if (warps_ == 1) return sum;

    auto& sums = ptx::shared_memory<HeldSums>().of[turn_ ^= 1];
    if (lane_index() % kGroupLanes == 0) sums[ptx::thread_index() / 32][source()] = sum;
    ptx::sync_block();
    sum = sums[0][source()] + sums[1][source()];
#pragma unroll 1
    for (int warp = 2; warp < warps_; warp += 2) {
      sum += sums[warp][source()] + (warp + 1 < warps_ ? sums[warp + 1][source()] : 0);
    }
    return sum;
  }

 private:
  const int warps_;
  int turn_ = 0;
};

template <class Element, int kSources>
DEVICE void attend_held(const Parameters& p) {
  using Part = Piece<Element>;
  using Sums = RowSums<kSources>;
  constexpr int kParts = held_pieces(kSources), kColumns = kParts * Part::kColumns;
  // A warp's pieces are neighbours, so that their addresses differ by constants.
  const int64_t first = (ptx::thread_index() / 32 * 32 * kParts + lane_index()) * kPieceBytes;
  const int left = p.row_bytes - static_cast<int>(first);
  const auto load = [&](float (&columns)[kColumns], const char* row) {
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      const auto* piece = ptx::in_global_memory(reinterpret_cast<const Part*>(row) + 32 * part);
      const Part x = part * 32 * kPieceBytes < left ? *piece : Part{};
#pragma unroll
      for (int j = 0; j < Part::kColumns; ++j) columns[part * Part::kColumns + j] = x[j];
    }
  };
  Sums sums(p.team_warps);
  const auto dots = [&](const float (&rows)[kSources][kColumns], auto other) {
    float shares[Sums::kRows] = {};
#pragma unroll
    for (int source = 0; source < kSources; ++source) {
      float parts[kParts] = {};
#pragma unroll
      for (int j = 0; j < kColumns; ++j) parts[j % kParts] += rows[source][j] * other(source, j);
      shares[source] = parts[0];
#pragma unroll
      for (int part = 1; part < kParts; ++part) shares[source] += parts[part];
    }
    return sums.over_block(shares);
  };

#pragma unroll 1
  for (int64_t token = ptx::block_index(); token < p.tokens; token += p.all_teams) {
    float x[kSources][kColumns], w[kColumns];
    const char* row = address_in(p.blocks, 0, token) + first;
#pragma unroll
    for (int source = 0; source < kSources; ++source, row += p.blocks.row_stride)
      load(x[source], row);
    const float squares = dots(x, [&](int source, int j) { return x[source][j]; });
    const float scale = ptx::rsqrt(squares * p.inverse_width + p.eps);

    const char* query = p.queries.data + first;
    char* out = address_in(p.out, 0, token) + first;
#pragma unroll 1
    for (int q = 0; q < p.query_count;
         ++q, query += p.queries.row_stride, out += p.out.row_stride) {
      load(w, query);
      const float dot = dots(x, [&](int, int j) { return w[j]; });
      const float logit = Sums::source() < kSources ? dot * scale : kNoLogit;
      const float top = across_lanes<Sums::kGroupLanes, 32>(
          logit, [](float a, float b) { return ptx::maximum(a, b); });
      const float power = ptx::exp2((logit - top) * kLog2E);
      const float total = sum_lanes<Sums::kGroupLanes>(power);
      const float own_weight = power * ptx::reciprocal(total);
      if (ptx::thread_index() == 0) float_in(p.lse, q, token) = top + ptx::log2(total) * kLn2;

      float weights[kSources];
#pragma unroll
      for (int source = 0; source < kSources; ++source) {
        weights[source] = ptx::shuffle(own_weight, source * Sums::kGroupLanes);
      }
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        const Part mixed = Part::of([&](int j) {
          float sum = weights[0] * x[0][part * Part::kColumns + j];
#pragma unroll
          for (int source = 1; source < kSources; ++source) {
            sum += weights[source] * x[source][part * Part::kColumns + j];
          }
          return sum;
        });
        if (part * 32 * kPieceBytes < left) mixed.store(out + part * 32 * kPieceBytes);
      }
    }
  }
}

}  // namespace residuals
