// What a GDN prefill launch knows beside the call's arguments. Shared by host and device.
#pragma once

#include "common/divisor.h"
#include "common/tensor.h"

namespace gdn {

constexpr int kChunk = 64;  // tokens
constexpr int kHeadDim = 128;
constexpr int kStateElements = kHeadDim * kHeadDim;
// States in the workspace have padded rows, so that a plain copy is free of bank conflicts.
constexpr int kKeptRow = kHeadDim + 8;
constexpr int kKeptElements = kHeadDim * kKeptRow;
constexpr int kStateWarps = kHeadDim / 16;  // each keeps 16 rows of the state

// g or beta, in the form that takes the fewest instructions to address. Null if absent.
struct GateView {
  const char* data;
  uint32_t token_bytes, head_bytes;
};

enum GateMode : int32_t { kLinearGate, kLogGate, kRawGate };

// The shape of a state in the workspace. The constants above are the Hopper kernel's.
struct KeptLayout {
  int32_t row, elements;
  int32_t warps;  // its rows, in sixteens
};

struct LaunchPlan {
  GateView g, beta;
  GateMode gate_mode;  // linear for an absent g
  bool beta_is_logit;  // never for an absent beta
  float scale;

  uint32_t summarising_blocks;  // see rounds.cuh
  int32_t teams;
  int32_t team_size;    // blocks
  int32_t head_groups;  // of the heads that a team takes together
  int32_t most_lead;    // chunks by which a first segment is longer than the others
  Divisor by_team_size, by_head_groups;
  Divisor to_q_head, to_k_head, to_v_head;

  // The workspace. `states` holds one hand-over state for each block, then for each cut and head
  // the state at the cut (N until the fix-up has run), then as many M. `flags` is indexed by
  // block and state warp, and equals `token` while a hand-over state awaits its reader. Then come
  // the kernel's own `counters`.
  uint64_t* flags;
  uint64_t* counters;
  uint64_t token;
  float* states;
  KeptLayout kept;
  int32_t first_cut_state;
  int32_t first_transition;
};

}  // namespace gdn
