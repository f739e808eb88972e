// The kernel's parameters. Shared by host and device.
#pragma once

#include "generated/kda_cuda_args.h"
#include "generated/kda_cuda_variant.h"
#include "scheduler/plan.h"

namespace kda {

using variant::kKeyDim;

constexpr int kStep = 16;  // tokens
constexpr int kWarps = 16, kMostStateWarps = 8;
constexpr int kMostSlots = 24;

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

// The call as GDN's division of work sees it: one with no cuts, checkpoints or scalar decay.
struct Call : Args {
  static constexpr int64_t rounds = 1, team_heads = 1, summary_cost = 1;
  static constexpr int64_t segment_chunks = 0, even_segments = 0, fix_up_crews = 0;
  static constexpr int64_t gate_mode = 0, beta_is_logit = 0, checkpoint_every = 0;
  static constexpr int64_t checkpoint_slots = 0, checkpoint_starts = 0, checkpoint_entries = 0;
  Tensor<1> a_log, dt_bias, prefix_lens, has_initial_state, output_state_indices;
  Tensor<1> checkpoint_cu_starts, checkpoint_state_indices;
  Tensor<2> g;
  Tensor<4> checkpoints;
};

struct Problem {
  Call args;
  gdn::LaunchPlan plan;
  uint32_t state_warps, preparers;  // in each block
  uint32_t slots, slot_bytes;
  uint32_t slots_begin, slots_end;  // in shared memory, after the header and the scratch areas
};

}  // namespace kda
