// The kernels' parameters. Shared by host and device.
#pragma once

#include "common/tensor_map.h"
#include "delta/views.h"
#include "generated/kda_cuda_args.h"
#include "generated/kda_cuda_variant.h"
#include "scheduler/plan.h"

namespace kda {

using variant::kKeyDim;

constexpr int kStep = 16;  // tokens
constexpr int kWarps = 16, kMostStateWarps = 8;
constexpr int kMostSlots = 24, kMostSharedBytes = 227 * 1024;
constexpr int kFixUpThreads = 256, kFixUpBytes = 2 * 16 * (128 + 4) * sizeof(float);
constexpr int kProbes = 4, kProbeThreads = kProbes * kKeyDim, kProbeBytes = kProbeThreads / 8;
constexpr int kMostReplayHeads = 128;

// A panel is 64 columns of one step: a row of blocks of a tile. A slot is a run of panels. E, Q and
// K take turns, so that E and Q are one operand of 32 rows.
constexpr int kPanelBytes = kStep * 128, kKeyPanels = kKeyDim / 64, kNextKeyPanel = 3;
enum Panel {
  kMatricesPanel,
  kEraserPanels,
  kQueryPanels,
  kKeysPanels,
  kValuePanels = kEraserPanels + kNextKeyPanel * kKeyPanels,  // the block's columns of v, then of w
};
constexpr int kHeaderBytes = 4096, kScratchBytes = kStep * kKeyDim * sizeof(float);

struct Traits : scheduler::BasicTraits<Args> {
  static constexpr bool kStates = true, kSlotOptions = true, kCheckpoints = true, kCuts = true;
};

// What a team leaves in the workspace on the replay route: see replay.cuh.
enum ReplayState { kWarmedUp, kReached, kPending, kReplayStates };

// Where a team's pending state belongs among the final states.
struct alignas(8) PendingState {
  int32_t slot, head;  // -1 if it has none
};

struct Problem {
  struct Maps {
    TensorMap q, k, v, log_gate, erase_gate, write_gate, output;
  } maps;  // on Hopper
  Args args;
  Tensor<3> gate_rows;  // log_gate as 16-bit elements; q if that is absent
  int32_t gate_columns;
  delta::GateView beta;
  scheduler::LaunchPlan plan;
  uint32_t state_warps, preparers;  // in each block
  uint32_t slots, slot_bytes;
  uint32_t slots_begin, slots_end;  // in shared memory, after the header and the scratch areas
  uint32_t fix_up_blocks;           // The rest of that grid checks the replays.
  int32_t first_replay_state;
  uint64_t* warm_ups;     // for each head, in steps; 0 if it remembers
  PendingState* pending;  // for each team
  uint64_t* worst_seam;
  uint64_t* seams;  // for each team
};

}  // namespace kda
