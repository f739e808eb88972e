// Generated from tools/specs/residuals.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace residuals {

struct Args {
  Tensor<3> blocks;  // [sources, tokens, width]
  Tensor<2> queries;  // [query_count, width]
  Tensor<3> prior;  // [query_count, tokens, width], optional
  Tensor<3> grad_out;  // [query_count, tokens, width], optional
  Tensor<2> prior_lse;  // [query_count, tokens], optional
  Tensor<2> grad_lse;  // [query_count, tokens], optional
  Tensor<3> out;  // [query_count, tokens, width], optional
  Tensor<2> lse;  // [query_count, tokens], optional
  Tensor<3> grad_blocks;  // [sources, tokens, width], optional
  Tensor<2> grad_queries;  // [query_count, width], optional
  Tensor<3> grad_prior;  // [query_count, tokens, width], optional
  Tensor<2> grad_prior_lse;  // [query_count, tokens], optional
  Tensor<1> workspace;  // [workspace_floats], optional
  // A dimension that only absent tensors have is 0.
  int64_t sources;
  int64_t tokens;
  int64_t width;
  int64_t query_count;
  int64_t workspace_floats;

  double eps;
  int64_t team_warps;
  int64_t teams;
  int64_t stages;
  int64_t keep_queries;
  int64_t few;
  int64_t grid;
  int64_t shared_bytes;
};

}  // namespace residuals
