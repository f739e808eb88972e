// The parameters of a backward pass by mma.sync, for any delta rule. Shared by host and device.
#pragma once

#include "common/divisor.h"
#include "scheduler/plan.h"

namespace delta::backward {

using scheduler::kChunk;

// A family's kernels, in this order.
enum KernelIndex { kReverse, kReplay, kWindows, kFixUp, kList, kTotals, kKernelCount };

// A scan is the family's prefill kernel with other steps for its state warps.
template <class Forward, bool kBack>
struct ScanTraits : Forward {
  static constexpr int kWindowChunks = 1;
  static constexpr bool kCheckpoints = false, kReverse = kBack;
};

template <class Forward>
struct Scan {
  Forward problem;
  char* kept;   // the states, by window and head: see scans.cuh
  float scale;  // of the outputs. The reverse scan holds G in multiples of it.
};

// Both scans have the same cuts.
template <class ForwardArgs>
struct FixUp {
  ForwardArgs args;
  scheduler::LaunchPlan plan;
  int64_t apart;  // floats from one's workspace to the other's
};

struct alignas(16) Window {
  int32_t token, length;
  int32_t place;  // of its states
};

struct WindowList {
  int32_t count;
  Window windows[1];
};

constexpr int kWindowWarps = 8, kWindowThreads = 32 * kWindowWarps;
constexpr int kSlice = 16 * kWindowWarps;          // channels at a time
constexpr int kWindowBytes = 97 * 1024;            // of shared memory, without the sums
constexpr int kStagedBytes = 4 * 64 * kSlice * 2;  // more on Hopper: see windows/states.cuh
constexpr int kSumsPadding = 4;                    // floats after each row of dQ and dK

template <class Args>
struct Problem {
  Args args;
  float scale;
  int32_t q_sharers, k_sharers, v_sharers;  // heads that read one head of each
  int32_t group, groups;                    // the most of those, and the heads over that
  Divisor by_groups;
  Tensor<3> residuals, grad_updates;  // R and X
  const char *states, *grad_states;
  WindowList* list;
  // A block's fp32 sums of dQ, dK and, if heads share v, dV. Null if they are in shared memory.
  float* sums;
  int32_t sums_size;
  uint32_t shared_bytes;
  // For each window, its part of the gradient of dt_bias and then of A_log. Null unless raw.
  float* decay_sums;
  int32_t decay_sums_size;
  int32_t biases;  // of a head
};

}  // namespace delta::backward
