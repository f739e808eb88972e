// The parameters of the kernels that follow the two scans. Shared by host and device.
#pragma once

#include "gdn/hopper/parameters.h"
#include "generated/gdn_backward_hopper_args.h"

namespace gdn::backward {

enum KernelIndex { kReverseKernel, kReplayKernel, kWindowsKernel, kTotalsKernel };

constexpr int kWindow = 2 * kChunk;  // tokens

template <bool kBack>
struct ScanTraits : PrefillTraits<gdn::Args> {
  static constexpr int kWindowChunks = kWindow / kChunk;
  static constexpr bool kCheckpoints = false, kReverse = kBack, kForwardTransition = kBack;
  static constexpr bool kJointSummary = !kBack, kFollows = !kBack;
};

constexpr int kRowWarps = kWindow / 16;  // of the windows' kernel; each has 16 tokens
constexpr int kWindowThreads = 32 * kRowWarps + 128;
constexpr int kTotalsThreads = 256;
constexpr int kWindowStateBytes = 2 * kStateElements;

// Queries and keys read the state, and the gradients of what they read follow in the same order.
enum Operand { kQueries, kKeys, kGradOutput, kGradValues, kUpdates, kOperands };

constexpr int kOrders = 4;  // that a block of that kernel keeps

// What its warps pass on for the gates' gradients. Shared memory has no room for it.
struct alignas(16) GateScratch {
  using PerToken = float[kWindow];
  enum Sum {
    kRead,     // a token's terms with S, but for their gates
    kWritten,  // the same with G
    kPairs,    // its terms with earlier tokens, less those with later ones
    kBeta,     // the gradient
  };
  PerToken sums[4];

  struct Gates {
    PerToken logs;                      // to base 2
    PerToken gate_slopes, beta_slopes;  // by what the caller gave, of a natural logarithm and beta
  } gates[kOrders];
};

struct alignas(8) DecaySums {
  float a_log, dt_bias;
};

struct WindowParameters {
  TensorMap maps[kOperands];
  Args args;
  GateInputs gates;
  float scale;
  Tensor<3> grad_values_by_head;     // grad_v itself, unless heads share a v
  const char *states, *grad_states;  // by window and head
  GateScratch* scratch;              // by block
  DecaySums* decay_sums;             // by block and head
};

}  // namespace gdn::backward
