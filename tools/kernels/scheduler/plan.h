// What the scheduler knows beside the call's arguments. Shared by host and device.
#pragma once

#include "common/divisor.h"
#include "common/tensor.h"
#include "scheduler/traits.h"

namespace scheduler {

constexpr int kChunk = 64;  // tokens

// The shape of a state in the workspace.
struct StateLayout {
  int32_t row, elements;
  int32_t warps;  // its rows, in sixteens
};

struct LaunchPlan {
  float scale;  // of the outputs

  uint32_t summarising_blocks;  // see rounds.cuh
  int32_t teams;
  int32_t team_size;    // blocks
  int32_t head_groups;  // of the heads that a team takes together
  Divisor by_team_size, by_head_groups;
  Divisor to_q_head, to_k_head, to_v_head;

  // The workspace. `states` holds one hand-over state for each block, then for each cut and head
  // the state at the cut (N until the fix-up has run), then as many M, then the kernel's own.
  // `flags` is indexed by block and state warp, and equals `token` while a hand-over state awaits
  // its reader. Then come `claims`, one for each hand-over of each round, and the kernel's own
  // `counters`.
  uint64_t* flags;
  uint64_t* claims;
  uint64_t* counters;
  uint64_t token;
  float* states;
  StateLayout state_layout;
  int32_t first_cut_state;
  int32_t first_transition;
};

// What a job takes beside its chunks, a chunk with outputs, and a chunk of M and N.
struct JobTimes {
  float job, output, summary;
  float teams;  // for each group of heads
};

// What the device needs to choose a plan of its own: see choice.cuh. Times are in microseconds.
struct Alternatives {
  // The plan's fields that differ with V split.
  int32_t split_teams, split_job_cost, split_summary_cost;
  Divisor by_split_team_size;

  JobTimes whole, split;
  float hand_over, cp_rounds, fix_up_step;
  float contention;                      // by how much a job slows while device memory is busy
  float chunk_transfer, state_transfer;  // of all heads, through device memory
  float slice_waves;                     // a sequence's slices of 16 rows, over the blocks
};

}  // namespace scheduler
