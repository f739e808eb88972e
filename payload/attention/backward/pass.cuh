// Generated from tools/kernels/attention/backward/pass.cuh. Do not edit.
// What a pass does on any card. Its jobs keep rows of one side, and stream those of the other.
//
// "First" is Q or K, whose product gives the scores. "Second" is dO or V, whose product gives dP.
// Jobs that keep keys work on the transposes, so P^T and dS^T are left operands as they stand.
#pragma once

#include "attention/backward/ends.cuh"

namespace attention {

enum Makes { kGradQ = 1, kGradK = 2, kGradV = 4 };

template <int kMakes>
struct Pass {
  static constexpr bool kKeepsKeys = kMakes != kGradQ;
  static constexpr bool kMakesFirst = kMakes != kGradV;  // the gradient of the first kept operand
  static constexpr bool kMakesSecond = kMakes & kGradV;

  DEVICE static const Tensor<3>& kept(const Call& call, int which) {
    if (kKeepsKeys) return which ? call.v.rows : call.k.rows;
    return which ? call.output.gradient : call.q.rows;
  }

  DEVICE static const Tensor<3>& streamed(const Call& call, int which) {
    if (kKeepsKeys) return which ? call.output.gradient : call.q.rows;
    return which ? call.v.rows : call.k.rows;
  }

  // Used by one whole warp of each block.
  template <int kBands>
  struct Jobs {
    KeyJobs<kBands> of_keys;
    QueryJobs<kBands, false> of_queries;

    DEVICE void claim(Job<kBands>& job, const Call& call) {
      if constexpr (kKeepsKeys) of_keys.claim(job, call, kMakes == kGradV);
      else of_queries.claim(job, *ptx::in_global_memory(call.query_jobs), call.batch);
    }
  };

  // The gradients of the kept operands that this pass makes.
  template <class Element, class First, class Second>
  DEVICE static void store(const First& first, const Second& second, const Call& call,
                           const Band& band, int columns) {
    if constexpr (kMakesSecond) store_one<Element, true>(second, call, band, columns);
    if constexpr (kMakesFirst) store_one<Element, false>(first, call, band, columns);
  }

  // A row that met nothing gets zeros.
  template <class Element, bool kSecond, int kCount>
  DEVICE static void store_one(const float (&sums)[kCount], const Call& call, const Band& band,
                               int columns) {
    const Operand& operand = kSecond ? call.v : kKeepsKeys ? call.k : call.q;
    float factors[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const bool met = columns > 0 && band.end + lane_row(row) > 0;
      factors[row] = !met ? 0 : kSecond ? 1 : call.scale;
    }
    if (kKeepsKeys && call.head_parts > 1) {
      store_rows<float>(sums, factors, kSecond ? call.v_sums : call.k_sums, operand.size,
                        band.partial, band.head, band.rows);
    } else {
      store_rows<Element>(sums, factors, operand.gradient, operand.size, band.token, band.head,
                          band.rows);
    }
  }
};

// Walks a job's steps. Jobs of keys start from the last queries and take every head at each, so
// that those which start together read the same queries at the same time.
template <class P>
struct Steps {
  int column, head = 0;  // the latter among the job's
  int columns, heads;

  // The shuffles keep the counts in uniform registers.
  template <int kBands>
  DEVICE explicit Steps(const Job<kBands>& job)
      : columns(ptx::shuffle(job.columns, 0)),
        heads(P::kKeepsKeys && columns > 0 ? ptx::shuffle(job.heads, 0) : 1) {
    column = P::kKeepsKeys ? greater(columns - 1, 0) / P::kColumns * P::kColumns : 0;
  }

  DEVICE int rows() const { return lesser(columns - column, P::kColumns); }

  DEVICE bool last() const {
    return P::kKeepsKeys ? column == 0 && head == heads - 1 : column + P::kColumns >= columns;
  }

  DEVICE void advance() {
    if constexpr (P::kKeepsKeys) {
      if (++head < heads) return;
      head = 0;
      column -= P::kColumns;
    } else {
      column += P::kColumns;
    }
  }
};

// The terms of a lane's two kept queries.
DEVICE void load_terms(RowTerms (&terms)[2], const Call& call, const Band& band) {
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    terms[row] = no_terms();
    if (lane_row(row) < band.rows)
      terms[row] = *terms_at(call, band.token + lane_row(row), band.head);
  }
}

// The terms of a job's column, in one of its heads.
template <int kBands>
DEVICE RowTerms terms_of_column(const Call& call, const Job<kBands>& job, int column, int head) {
  RowTerms terms = no_terms();
  if (column < job.columns) terms = *terms_at(call, job.origin + job.begin + column, head);
  return terms;
}

DEVICE float weight_of(float score, float scale_log2, float shift) {
  return ptx::exp2(ptx::multiply_add(score, scale_log2, -shift));
}

// Rows outside every sequence. `warps` warps of every block share them.
template <class Element>
DEVICE void zero_padding(const Call& call, int warp, int warps) {
  const auto zero = [](const Operand& operand, int token, int head) {
    zero_row<Element>(operand.gradient, operand.size, token, head);
  };
  const Batch& batch = call.batch;
  for_padding(*ptx::in_global_memory(call.query_jobs), batch.q_tokens, batch.heads, warp, warps,
              [&](int token, int head) { zero(call.q, token, head); });
  for_padding(*ptx::in_global_memory(call.key_jobs), batch.k_tokens, batch.kv_heads, warp, warps,
              [&](int token, int head) {
                zero(call.k, token, head);
                zero(call.v, token, head);
              });
}

}  // namespace attention
