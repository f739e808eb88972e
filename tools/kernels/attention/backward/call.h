// What the backward kernels know of a call. Shared by host and device.
//
// With P = exp(scale * Q K^T - lse), and delta = dO . O - dlse for each query:
//
//   dS = P * (dO V^T - delta)      dV = P^T dO      dK = scale * dS^T Q      dQ = scale * dS K
#pragma once

#include "attention/schedule.h"

namespace attention {

constexpr int kKeyTiers = 3;      // entries for each sequence: see key_jobs.cuh
constexpr int kEndThreads = 256;  // in a block of the first kernel, or of the last
constexpr int kEndRows = 32;      // tokens of one head that such a block takes
constexpr int kSumColumns = 64;   // of dQ, that lie together in `q_sums`

// Of a query. Its weights are exp2(scale_log2 * score - shift).
struct alignas(8) RowTerms {
  float shift, delta;
};

// An input, and its gradient or the gradient's partner.
struct Operand {
  Tensor<3> rows, gradient;
  int32_t size;  // of a head
};

struct Call {
  Batch batch;
  Schedule *key_jobs, *query_jobs;
  Operand q, k, v, output;
  Tensor<2> lse, grad_lse;
  RowTerms* terms;   // [heads, q_tokens]
  float* q_sums;     // in one pass, dQ / scale: [heads, q_panels, q_tokens, kSumColumns]
  int32_t q_panels;  // for the widest head that the kernel takes
  // If several jobs share a KV head's query heads: [head_parts * k_tokens, KV heads, size].
  Tensor<3> k_sums, v_sums;
  int32_t head_parts;
  int32_t section_jobs;  // as many jobs of keys as can keep all blocks equally busy
  float scale, scale_log2;
};

}  // namespace attention
