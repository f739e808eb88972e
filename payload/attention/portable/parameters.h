// Generated from tools/kernels/attention/portable/parameters.h. Do not edit.
// The block of the portable attention kernels, forward and backward. Shared by host and device.
#pragma once

#include "common/tensor.h"

namespace attention {

constexpr int kBands = 4, kThreads = 32 * kBands;
constexpr int kMostPanels = 4;  // of 64 columns

// The job, and for 16-bit elements some tiles for each panel of the two head sizes.
constexpr int kJobBytes = 1024, kTileBytes = 64 * 64 * 2;

}  // namespace attention
