// Generated from tools/kernels/attention/call.h. Do not edit.
// What the forward kernels know of a call. Shared by host and device.
#pragma once

#include "attention/schedule.h"
#include "common/divisor.h"

namespace attention {

constexpr int kMergeWarps = 2;  // in a block of the kernel that merges partial results

struct alignas(16) MergeStorage {
  static constexpr int kShares = 40;
  float floats[kMergeWarps][kShares][Splits::kHeaderFloats + 128];
};

struct Pages {
  Tensor<2> table;
  int32_t count, size;
  Divisor by_size;
};

// K or V. With pages, `rows` is page 0.
struct Cache {
  Tensor<3> rows;
  int64_t page_stride;
  int32_t size;  // of a head
};

struct Call {
  Batch batch;
  Schedule* schedule;
  Splits splits;
  Tensor<3> q, output;
  Tensor<2> lse;
  Cache k, v;
  Pages pages;
  float scale_log2;  // positive
};

}  // namespace attention
