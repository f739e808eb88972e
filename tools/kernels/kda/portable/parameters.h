// The kernel's parameters. Shared by host and device.
#pragma once

#include "delta/views.h"
#include "generated/kda_cuda_args.h"
#include "generated/kda_cuda_variant.h"
#include "scheduler/plan.h"

namespace kda {

using variant::kKeyDim;

constexpr int kStep = 16;  // tokens
constexpr int kWarps = 16, kMostStateWarps = 8;
constexpr int kMostSlots = 24;
constexpr int kFixUpThreads = 256, kFixUpBytes = 2 * 16 * (128 + 4) * sizeof(float);

// A panel is 64 columns of one step: a row of blocks of a tile. A slot is a run of panels.
constexpr int kPanelBytes = kStep * 128, kKeyPanels = kKeyDim / 64;
enum Panel {
  kMatricesPanel,
  kEraserPanels,
  kQueryPanels = kEraserPanels + kKeyPanels,
  kKeysPanels = kQueryPanels + kKeyPanels,
  kValuePanels = kKeysPanels + kKeyPanels,  // the block's columns of v, then those of w
};
constexpr int kHeaderBytes = 3072, kScratchBytes = kStep * kKeyDim * sizeof(float);

struct Traits : scheduler::BasicTraits<Args> {
  static constexpr bool kStates = true, kSlotOptions = true, kCheckpoints = true, kCuts = true;
};

struct Problem {
  Args args;
  delta::GateView beta;
  scheduler::LaunchPlan plan;
  uint32_t state_warps, preparers;  // in each block
  uint32_t slots, slot_bytes;
  uint32_t slots_begin, slots_end;  // in shared memory, after the header and the scratch areas
};

}  // namespace kda
