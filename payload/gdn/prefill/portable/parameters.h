// Generated from tools/kernels/gdn/prefill/portable/parameters.h. Do not edit.
// The portable kernels' parameters. Shared by host and device.
#pragma once

#include "gdn/traits.h"
#include "generated/gdn_portable_args.h"
#include "generated/gdn_portable_variant.h"

namespace gdn {

using Traits = PrefillTraits<Args>;

// Every warp gets as many registers as a state warp needs: 168 for K up to 128, else 255.
constexpr int kMostStateWarps = variant::kMostKeyDim == 128 ? 8 : 4;
constexpr int kPortableThreads = (kMostStateWarps + 4) * 32;
constexpr int kSliceThreads = 256;  // of the fix-up
constexpr int kSliceBytes = 2 * 16 * (variant::kMostKeyDim + 4) * sizeof(float);

constexpr int kMostSlots = 8;
constexpr int kHeaderBytes = 3072, kGatesBytes = 1536, kTileBytes = 8192;
constexpr int kMatricesBytes = kTileBytes + 2048;

// The rings in shared memory are as deep as the card allows. Offsets are in bytes.
struct SharedLayout {
  uint32_t stages;         // of K and Q: 1 to 3
  uint32_t matrix_stages;  // of T and P: 1 or 2
  uint32_t slots;          // of chunks and their gates: 4 or 8
  uint32_t key_bytes;      // of one chunk's K, or its Q
  uint32_t keys, matrices, values, end;
};

struct Problem {
  Args args;
  GateInputs gates;
  LaunchPlan plan;
  SharedLayout layout;
  int32_t state_warps;  // in each block
};

}  // namespace gdn
