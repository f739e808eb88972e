// Generated from tools/kernels/attention/portable/parameters.h. Do not edit.
// The portable attention kernel's block. Shared by host and device.
#pragma once

#include "attention/schedule.h"
#include "generated/attention_generic_args.h"

namespace attention {

constexpr int kThreads = 128;   // one strip
constexpr int kMostPanels = 4;  // of 64 columns

// The job, and for 16-bit elements a tile of Q, K and V for each panel.
constexpr int kJobBytes = 1024, kPanelBytes = 3 * 64 * 64 * 2;

}  // namespace attention
