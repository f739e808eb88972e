// The block of the kernel that folds a chain. Shared by host and device.
#pragma once

#include "carry/fold/chain.h"
#include "generated/carry_fold_cuda_args.h"

namespace carry {

constexpr int kWarps = 8, kBlockRows = 32;
constexpr int kSliceRows = 32;  // of M, that arrive together
constexpr int kSlices = 4;      // in shared memory at once, at 128 columns each

struct alignas(16) SharedStorage {
  float slices[kSlices][kSliceRows][128];
  float rows[kMostKeyDim][kBlockRows];  // the result so far, by column
};

}  // namespace carry
