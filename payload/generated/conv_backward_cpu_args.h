// Generated from tools/specs/conv.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace conv::backward {

struct Args {
  Tensor<2> x;  // [tokens, channels]
  Tensor<2> weight;  // [channels, width]
  Tensor<1> bias;  // [channels], optional
  Tensor<1> cu_seqlens;  // [offsets], optional
  Tensor<1> has_initial_state;  // [sequences], optional
  Tensor<3> initial_state;  // [sequences, channels, window], optional
  Tensor<2> grad_output;  // [tokens, channels]
  Tensor<3> grad_output_state;  // [sequences, channels, window], optional
  Tensor<2> grad_x;  // [tokens, channels]
  Tensor<2> grad_weight;  // [channels, width]
  Tensor<1> grad_bias;  // [channels], optional
  Tensor<3> grad_initial_state;  // [sequences, channels, window], optional
  Tensor<1> workspace;  // [workspace_floats], optional
  // A dimension that only absent tensors have is 0.
  int64_t tokens;
  int64_t channels;
  int64_t width;
  int64_t offsets;
  int64_t sequences;
  int64_t window;
  int64_t workspace_floats;

  bool silu;
  int64_t threads;
};

}  // namespace conv::backward
