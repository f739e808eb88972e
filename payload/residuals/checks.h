// Generated from tools/kernels/residuals/checks.h. Do not edit.
// What every launcher of attention residuals checks, beyond the generated code.
#pragma once

#include "host/ffi.h"

namespace residuals {

constexpr int kMostSources = 64, kMostQueries = 128, kMostWidth = 8192;

template <class Args>
void check_call(const Args& args) {
  using ffi::require;
  const bool merge = args.prior.present, backward = args.grad_out.present;
  const auto expect = [&](const char* name, const auto& tensor, bool wanted, DType dtype) {
    require(tensor.present == wanted, "this pass ", wanted ? "needs " : "takes no ", name);
    require(!wanted || tensor.dtype == dtype, name, " must be ", dtype, ", got ", tensor.dtype);
  };
  const DType element = args.blocks.dtype, single = DType::kFloat32;
  expect("queries", args.queries, true, element);
  expect("prior", args.prior, merge, element);
  expect("grad_out", args.grad_out, backward, element);
  expect("prior_lse", args.prior_lse, merge, single);
  expect("grad_lse", args.grad_lse, backward && !merge, single);
  expect("out", args.out, !backward, element);
  expect("lse", args.lse, !backward && !merge, single);
  expect("grad_blocks", args.grad_blocks, backward, element);
  expect("grad_queries", args.grad_queries, backward, element);
  expect("grad_prior", args.grad_prior, backward && merge, element);
  expect("grad_prior_lse", args.grad_prior_lse, backward && merge, single);

  require(args.sources >= 1 && args.sources <= (merge ? 1 : kMostSources), "this pass cannot take ",
          args.sources, " sources");
  require(args.query_count >= 1 && args.query_count <= (merge ? 1 : kMostQueries),
          "this pass cannot take ", args.query_count, " queries");
  require(args.width >= 8 && args.width <= kMostWidth && args.width % 8 == 0,
          "the width must be a multiple of 8 up to ", kMostWidth, ", got ", args.width);
}

// A backward pass keeps `copies` sums of the queries' gradient in the workspace.
template <class Args>
void check_workspace(const Args& args, int64_t copies) {
  const int64_t needed = args.grad_out.present ? copies * args.query_count * args.width : 0;
  ffi::require(args.workspace_floats >= needed, "the workspace has ", args.workspace_floats,
               " floats, and the plan needs ", needed);
}

}  // namespace residuals
