// Generated from tools/kernels/gdn/backward/hopper/pairs.cuh. Do not edit.
// The terms between two tokens of a window, by blocks of 64 x 64. For a reader x_i, which is q_i or
// k_i, with dX the gradient of what it read, and for j before i (or equal, for q):
//
//   Z_ij = factor * D_ij beta_j (dX_i . U_j)        dx_i += Z_ij k_j        dk_j += Z_ij x_i
//
// A warpgroup forms a block of Z where its own tokens read, and a block of Z^T where they are read.
// Forming each entry twice keeps it in registers, and leaves only rows to be summed.
#pragma once

#include "delta/row_norms.cuh"
#include "gdn/backward/hopper/shared.cuh"

namespace gdn::backward {

// A lane's share of its two rows' sums.
struct RowSums {
  RowFactors read, written, pairs;
  RowFactors beta;        // the gradient, from all the terms that contain beta
  RowFactors beta_times;  // dv . u, which is beta times that gradient
};

template <class Element>
struct OwnRows {
  WindowStorage& shared;
  int half, warp;

  DEVICE const Tile (&tiles(int operand, int of_half) const)[2] {
    return ptx::shared_element(&shared.operands[0][0], 2 * operand + of_half);
  }

  DEVICE ColumnVector& vector(int which, int of_half) const {
    return ptx::shared_element(&shared.vectors[0][0], 2 * which + of_half);
  }

  DEVICE float own(int which, int lower) const {
    return vector(which, half).own_rows(warp)[2 * lower];
  }

  DEVICE float own_beta(int lower) const { return own(kWriters, lower) * own(kReaders, lower); }
  DEVICE float last_log() const { return vector(kLogs, 1)[kChunk - 1]; }

  // In fp16 the rows have been rescaled by their norms' powers of two.
  DEVICE static float rest_of(float norm) {
    if constexpr (is_bf16(Element{})) return norm;
    else return ptx::from_bits((ptx::to_bits(norm) & 0x7fffff) | ptx::to_bits(1.0f));
  }
};

template <class Element>
struct PairBlock : OwnRows<Element> {
  using Base = OwnRows<Element>;
  using Base::half, Base::warp, Base::own, Base::rest_of, Base::tiles, Base::vector;

  int reader;  // kQueries or kKeys
  bool reads;
  int other;  // the half of the window that the columns are
  bool steep;

  DEVICE int column_operand() const { return reads ? kKeys : reader; }

  // Both forms get the same bits of D's factors, or a gate's gradient would keep what should
  // cancel.
  DEVICE void fetch_columns(float (&factors)[16]) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const ptx::Float2 norm = vector(column_operand(), other).of_block(i / 2).halves[i % 2];
      const ptx::Float2 gate =
          vector(reads ? kWriters : kReaders, other).of_block(i / 2).halves[i % 2];
      factors[2 * i] = rest_of(norm.x) * gate.x;
      factors[2 * i + 1] = rest_of(norm.y) * gate.y;
    }
  }

  DEVICE void decay_steeply(float (&z)[32]) const {
    const float sign = reads ? 1.0f : -1.0f;
    const RowFactors logs = {sign * own(kLogs, 0), sign * own(kLogs, 1)};
#pragma unroll
    for (int pair = 0; pair < 16; ++pair) {
      const ptx::Float2 log = vector(kLogs, other).of_block(pair / 4).of_quarter(pair % 4);
      z[2 * pair] *= ptx::exp2(logs[pair % 2] - sign * log.x);
      z[2 * pair + 1] *= ptx::exp2(logs[pair % 2] - sign * log.y);
    }
  }

  // How far a lane's rows lie below its first columns, in an 8 x 8 block.
  DEVICE static int below() { return ptx::opaque(lane_index()) / 4 - lane_index() % 4 * 2; }

  // For a block on the diagonal, as is the next. It keeps the rows' terms with themselves.
  DEVICE void mask(float (&z)[32], RowFactors& own_z) const {
    const int diagonal = below();
#pragma unroll
    for (int column = 0; column < 4; ++column) {
      float* block = z + 8 * column;
      if (column != warp) {
        if ((column < warp) != reads) {
          for (int i = 0; i < 8; ++i) block[i] = 0.0f;
        }
        continue;
      }
      for (int i = 0; i < 2; ++i) {
        if (reads) block[2 * kTopRight + i] = 0.0f;
        else block[2 * kBottomLeft + i] = 0.0f;
        const bool kept = i == diagonal ? reader == kQueries : (i < diagonal) == reads;
        for (int lower = 0; lower < 2; ++lower) {
          float& entry = block[6 * lower + i];
          if (i == diagonal) own_z[lower] = entry;
          if (!kept) entry = 0.0f;
        }
      }
    }
  }

  // A token's term with itself contains no gate, so it leaves the Gram matrix, but it counts for
  // beta.
  DEVICE void take_own_terms(float (&gram)[32], const RowFactors& own_z, RowSums& sums,
                             float factor) const {
    RowFactors own_gram = {};
    if (reader == kQueries) {  // The mask has zeroed the keys' terms.
      const int place = static_cast<uint32_t>(below()) < 2 ? 2 * warp + below() : -1;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        for (int lower = 0; lower < 2; ++lower) {
          float& product = gram[i / 2 * 8 + 6 * lower + i % 2];
          if (i == place) own_gram[lower] = product, product = 0.0f;
        }
      }
    }
    if (reads) return;
    for (int lower = 0; lower < 2; ++lower) {
      const float norm = rest_of(own(kKeyNorms, lower));
      const float undecayed = own_z[lower] * ptx::reciprocal(own(kReaders, lower));
      if (reader == kQueries) sums.beta[lower] += factor * norm * undecayed * own_gram[lower];
      else sums.beta_times[lower] = undecayed * ptx::reciprocal(norm);
    }
  }

  // `weight` is 0 in a step that adds nothing to the gradients.
  DEVICE void form(Fragment (&rounded)[4], RowSums& sums, float factor, float weight) const {
    const int gradient = kGradOutput + reader, row_operand = reads ? reader : kKeys;
    float z[32] = {}, gram[32] = {}, columns[16];
    fetch_columns(columns);
    ptx::pin(columns);
    hopper::start_abt<Element>(z, tiles(reads ? gradient : kUpdates, half),
                               tiles(reads ? kUpdates : gradient, other));
    hopper::start_abt<Element>(gram, tiles(row_operand, half), tiles(column_operand(), other));
    hopper::finish<1>(z);
#pragma unroll
    for (int i = 0; i < 32; ++i) z[i] *= columns[i / 4 * 2 + i % 2];
    if (steep) decay_steeply(z);
    RowFactors own_z = {};
    if (other == half) mask(z, own_z);
    hopper::finish(gram);
    if (other == half) take_own_terms(gram, own_z, sums, factor);
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      float sum = 0.0f;
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const int entry = i / 2 * 4 + 2 * lower + i % 2;
        sum += z[entry] * gram[entry];
      }
      sum *= factor * rest_of(own(row_operand, lower));
      const float gate = own(reads ? kReaders : kWriters, lower);
      sums.pairs[lower] += (reads ? gate : -gate) * sum;
      sums.beta[lower] += reads ? 0.0f : sum * ptx::reciprocal(own(kReaders, lower));
      const float scale = weight * factor * gate;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float* two = z + 4 * i + 2 * lower;
        rounded[i / 2][i % 2 * 2 + lower] = ptx::pack<Element>(scale * two[0], scale * two[1]);
      }
    }
    hopper::pin(rounded);
  }
};

}  // namespace gdn::backward
