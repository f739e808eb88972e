// How a CUDA call is divided into jobs. Shared by host and device.
//
// A job keeps some rows of one side, queries or keys, and streams the rows of the other side that
// they meet. It keeps them in bands: 16 consecutive tokens of one head, for one warp.
#pragma once

#include "common/tensor.h"

namespace attention {

constexpr int kBandRows = 16;
constexpr int kPageUnit = 16;  // A page holds a multiple of this many keys.

// Where the sequences lie, and which keys a query sees.
struct Batch {
  Tensor<1> cu_seqlens_q, cu_seqlens_k, seqused_k;
  int32_t q_tokens;
  int32_t k_tokens;  // with pages, as many as each sequence may have
  int32_t sequences;
  int32_t heads, kv_heads, group_heads;
  int32_t keys_before, keys_after;  // the query's own position
  int32_t section_keys;             // rows of K and V that fit in L2
  bool paged;
};

// Consecutive jobs of one sequence.
struct alignas(16) Entry {
  int32_t first_job, end_job;
  int32_t head_jobs;      // for each KV head
  int32_t section_heads;  // KV heads that are worked on together
  int32_t q_begin, q_length;
  int32_t k_begin, k_length;  // With pages, k_begin is the sequence's index.
  int32_t shares;             // how many jobs keep the same rows
  int32_t segments;           // of the keys, for jobs that keep queries
  int32_t first_partial;      // their first row of partial results
  int32_t first_block;        // for jobs that keep keys
};

// Its entries follow it, those with the longest jobs first.
struct alignas(16) Schedule {
  uint32_t claimed[2];  // jobs, by each of the passes that take them
  int32_t jobs;
  int32_t entries;
  int32_t first_token, end_token;  // of all sequences, on the side that is kept
};

// A sequence's partial results. Each query and head has `shares` of them, side by side.
struct alignas(16) Merge {
  int32_t end_row;  // counts the queries and heads of all split sequences so far
  int32_t first_partial, shares;
  int32_t q_begin;
};

// For sequences that have too few queries to fill the card: see segments.cuh.
struct Splits {
  static constexpr int kMostWaves = 4;
  static constexpr int kHeaderFloats = 4;  // of a partial result: its shift and its total

  int32_t places;        // blocks that the card holds
  int32_t segment_keys;  // the fewest; 0 splits no sequence
  int32_t spare_rows;    // of partial results, beyond one for each query and head
  Merge* merges;         // one for each sequence
  float* partials;
};

}  // namespace attention
