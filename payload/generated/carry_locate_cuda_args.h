// Generated from tools/specs/carry.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace carry {

struct Args {
  Tensor<3> counts;  // [none, ranks, edges]
  Tensor<1> cu_seqlens;  // [offsets]
  Tensor<1> has_initial_state;  // [sequences], optional
  Tensor<1> local_offsets;  // [run_offsets]
  Tensor<2> roles;  // [role_count, runs]
  Tensor<1> covered;  // [ranks]
  Tensor<2> cuts;  // [cut_count, edges]
  Tensor<1> notes;  // [note_count]
  // A dimension that only absent tensors have is 0.
  int64_t none;
  int64_t ranks;
  int64_t edges;
  int64_t offsets;
  int64_t sequences;
  int64_t run_offsets;
  int64_t role_count;
  int64_t runs;
  int64_t cut_count;
  int64_t note_count;

  int64_t tokens;
  int64_t rank;
  bool has_states;
};

}  // namespace carry
