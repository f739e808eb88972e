// Generated from tools/specs/conv.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace conv {

struct Args {
  Tensor<2> x;  // [tokens, channels]
  Tensor<2> weight;  // [channels, width]
  Tensor<1> bias;  // [channels], optional
  Tensor<2> output;  // [tokens, channels]
  Tensor<1> cu_seqlens;  // [offsets], optional
  Tensor<1> state_indices;  // [sequences], optional
  Tensor<1> output_state_indices;  // [sequences], optional
  Tensor<1> has_initial_state;  // [sequences], optional
  Tensor<3> initial_state;  // [initial_slots, channels, state_length], optional
  Tensor<3> output_state;  // [output_slots, channels, state_length], optional
  Tensor<3> checkpoints;  // [checkpoint_slots, channels, window], optional
  Tensor<1> checkpoint_cu_starts;  // [checkpoint_starts], optional
  Tensor<1> checkpoint_state_indices;  // [checkpoint_entries], optional
  Tensor<1> prefix_lens;  // [sequences], optional
  Tensor<1> accepted;  // [sequences], optional
  Tensor<4> buffer;  // [buffer_slots, buffer_steps, channels, window], optional
  Tensor<1> buffer_rows;  // [sequences], optional
  Tensor<2> parents;  // [sequences, parent_steps], optional
  Tensor<1> counts;  // [sequences], optional
  Tensor<2> path;  // [sequences, path_steps], optional
  // A dimension that only absent tensors have is 0.
  int64_t tokens;
  int64_t channels;
  int64_t width;
  int64_t offsets;
  int64_t sequences;
  int64_t initial_slots;
  int64_t state_length;
  int64_t output_slots;
  int64_t checkpoint_slots;
  int64_t window;
  int64_t checkpoint_starts;
  int64_t checkpoint_entries;
  int64_t buffer_slots;
  int64_t buffer_steps;
  int64_t parent_steps;
  int64_t path_steps;

  bool silu;
  bool speculates;
  int64_t checkpoint_every;
  bool write_empty;
  int64_t null_slot;
  int64_t run_tokens;
};

}  // namespace conv
