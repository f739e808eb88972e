// Checks a call's plan, and fills in the portable kernels' parameters.
#pragma once

#include "gdn/checks.h"
#include "gdn/prefill/portable/parameters.h"

namespace gdn {

// The deepest rings that fit.
inline SharedLayout lay_out(const Args& args, int state_warps) {
  constexpr SharedLayout kDepths[] = {{3, 2, 8}, {2, 2, 8}, {2, 2, 4}, {2, 1, 4}, {1, 1, 4}};
  for (SharedLayout layout : kDepths) {
    layout.key_bytes = (args.key_dim + 63) / 64 * kTileBytes;
    layout.keys = kHeaderBytes + layout.slots * kGatesBytes;
    layout.matrices = layout.keys + layout.stages * 2 * layout.key_bytes;
    layout.values = layout.matrices + layout.matrix_stages * kMatricesBytes;
    layout.end = layout.values + (state_warps + 3) / 4 * kTileBytes;
    if (layout.end <= args.shared_bytes) return layout;
  }
  ffi::fail("ValueError", "the plan's ", args.shared_bytes, " bytes of shared memory are too few");
}

inline Problem checked_problem(const Args& args) {
  using ffi::require;
  check_problem<Traits>(args, variant::kDType);
  require(args.key_dim > 0 && args.key_dim % 32 == 0 && args.key_dim <= variant::kMostKeyDim &&
              args.value_dim > 0 && args.value_dim % 32 == 0 && args.value_dim <= 256,
          "this variant's head sizes are multiples of 32, up to ", variant::kMostKeyDim,
          " and 256");
  require(args.split_values >= 0 && args.split_values <= 4, "the plan halves V 0 to 4 times");
  require(args.fix_up_crews > 0 && args.fix_up_crews * args.heads <= 1 << 24,
          "the plan's fix-up groups are out of range");

  // The CP route's M is a state of K rows.
  const int rows = std::max(args.value_dim, args.segment_chunks > 0 ? args.key_dim : 0);
  const int key_dim = args.key_dim, warps = rows / 16;
  const int state_warps = ((warps - 1) >> args.split_values) + 1;
  require(state_warps <= kMostStateWarps, "the plan gives a block too many rows of the state");
  const LaunchPlan plan = checked_plan<Traits>(args, {key_dim, rows * key_dim, warps});
  return {args, checked_gates(args), plan, lay_out(args, state_warps), state_warps};
}

}  // namespace gdn
