// How a CUDA call is divided into jobs. Shared by host and device.
//
// A strip is 64 consecutive queries of one head. A job is a few strips that read the same keys:
// first those of the same tokens in heads that share a KV head, then those of earlier tokens.
#pragma once

#include "common/tensor.h"

namespace attention {

constexpr int kStripRows = 64;

// The jobs of one sequence that has queries.
struct alignas(16) Entry {
  int32_t first_job, end_job;
  int32_t head_jobs;      // for each KV head
  int32_t section_heads;  // KV heads whose keys and values fit in L2 together
  int32_t q_begin, q_length;
  int32_t k_begin, k_length;
};

// The start of the workspace. The entries follow it, those with the most keys first.
struct alignas(16) Schedule {
  uint32_t claimed;  // jobs
  int32_t jobs;
  int32_t entries;
  int32_t first_token, end_token;  // of all sequences' queries
};

// A call's arguments, with what follows from them.
template <class Args>
struct Call {
  Args args;
  int32_t sequences;
  int32_t group_heads;   // query heads for each KV head
  int32_t section_keys;  // rows of K and V that fit in L2
  float scale_log2;      // positive
};

}  // namespace attention
