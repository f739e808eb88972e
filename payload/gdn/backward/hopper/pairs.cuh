// Generated from tools/kernels/gdn/backward/hopper/pairs.cuh. Do not edit.
// The terms between two tokens of a window, by blocks of 64 x 64. For a reader x_i, which is q_i or
// k_i, with dX the gradient of what it read, and for j before i (or equal, for q):
//
//   Z_ij = factor * D_ij beta_j (dX_i . U_j)        dx_i += Z_ij k_j        dk_j += Z_ij x_i
//
// A warpgroup forms a block of Z where its own tokens read, and a block of Z^T where they are read.
// Forming each entry twice keeps it in registers, and leaves only rows to be summed.
#pragma once

#include "gdn/backward/hopper/own_rows.cuh"

namespace gdn::backward {

template <class Element>
struct PairBlock : OwnRows<Element> {
  using Base = OwnRows<Element>;
  using Base::half, Base::lane, Base::own, Base::rest_of, Base::tiles, Base::vector;

  int reader;  // kQueries or kKeys
  bool reads;
  int other;  // the half of the window that the columns are
  bool steep;

  DEVICE int column_operand() const { return reads ? kKeys : reader; }

  // Both forms get the same bits of D's factors, or a gate's gradient would keep what should
  // cancel.
  DEVICE void fetch_columns(float (&factors)[16]) const {
    const auto each = [&](int which, auto visit) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const ptx::Float2 two = vector(which, other).of_block(i / 2, lane).halves[i % 2];
        visit(factors[2 * i], two.x), visit(factors[2 * i + 1], two.y);
      }
    };
    each(reads ? kWriters : kReaders, [](float& factor, float gate) { factor = gate; });
    if (!Base::parameters.args.l2norm) return;
    each(column_operand(), [](float& factor, float norm) { factor *= rest_of(norm); });
  }

  DEVICE void decay_steeply(float (&z)[32]) const {
    const float sign = reads ? 1.0f : -1.0f;
    const RowFactors logs = {sign * own(kLogs, 0), sign * own(kLogs, 1)};
#pragma unroll
    for (int pair = 0; pair < 16; ++pair) {
      const ptx::Float2 log = vector(kLogs, other).of_block(pair / 4, lane).of_quarter(pair % 4);
      z[2 * pair] *= ptx::exp2(logs[pair % 2] - sign * log.x);
      z[2 * pair + 1] *= ptx::exp2(logs[pair % 2] - sign * log.y);
    }
  }

  // For a block on the diagonal, as is the next. A query keeps its term with its own token.
  DEVICE void mask(float (&z)[32]) const {
    const int bound = Base::diagonal() + ((reader == kQueries) == reads);
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const int column = i / 4 * 8 + i % 2, row = i / 2 % 2 * 8;
      if ((column - row < bound) != reads) z[i] = 0.0f;
    }
  }

  // A token's term with itself contains no gate, so it leaves the Gram matrix, but it counts for
  // beta.
  DEVICE void take_own_terms(float (&gram)[32], const RowFactors& own_z, RowSums& sums,
                             float factor) const {
    RowFactors own_gram = {};
    if (reader == kQueries) {  // The mask has zeroed the keys' terms.
      Base::near_diagonal(gram, [&](int lower, float& product, bool on) {
        if (on) own_gram[lower] = product, product = 0.0f;
      });
    }
    if (reads) return;
    for (int lower = 0; lower < 2; ++lower) {
      const float norm = rest_of(own(kKeyNorms, lower));
      const float undecayed = own_z[lower] * ptx::reciprocal(own(kReaders, lower));
      if (reader == kQueries) sums.beta[lower] += factor * norm * undecayed * own_gram[lower];
      else sums.beta_times[lower] = undecayed * ptx::reciprocal(norm);
    }
  }

  // add_last() starts one group of products, which may read `rounded` as it was. They have ended
  // when this returns.
  template <class AddLast>
  DEVICE void form(Fragment (&rounded)[4], RowSums& sums, float factor, float weight,
                   AddLast add_last) const {
    const int gradient = kGradOutput + reader, row_operand = reads ? reader : kKeys;
    float z[32] = {}, gram[32] = {}, columns[16];
    hopper::start_abt<Element>(z, tiles(reads ? gradient : kUpdates, half),
                               tiles(reads ? kUpdates : gradient, other));
    add_last();
    fetch_columns(columns);  // Z's product leaves no time in shared memory for this, but theirs do.
    ptx::pin(columns);
    hopper::finish(z);
    hopper::start_abt<Element>(gram, tiles(row_operand, half), tiles(column_operand(), other));
#pragma unroll
    for (int i = 0; i < 32; ++i) z[i] *= columns[i / 4 * 2 + i % 2];
    ptx::pin(z);
    if (steep) decay_steeply(z);
    RowFactors own_z = {};
    if (other == half) {
      if (!reads) Base::read_diagonal(own_z, z);
      mask(z);
    }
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
