// How the kernels that take a token at a time divide a state. Shared by host and device.
#pragma once

#include "common/tensor.h"

namespace delta::steps {

constexpr int kHeadSize = 128;  // of the tuned kernels
constexpr int kMostHeadSize = 256;
constexpr int kBlockThreads = 128;
constexpr int kRowLanes = 16;  // share one row of a state
constexpr int kPassRows = kBlockThreads / kRowLanes;

// The strides are in bytes.
struct Pool {
  char* data;
  int64_t slot_stride, head_stride, row_stride, column_stride;
  DType dtype;
};

}  // namespace delta::steps
