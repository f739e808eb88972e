// Lays out the convolution's grid, for both passes.
#pragma once

#include "conv/checks.h"
#include "conv/portable/grid.h"

namespace conv {

// `sequences` is how many have a task. Returns the count of blocks.
template <class Args>
int64_t lay_out(Grid& grid, const Args& args, int64_t sequences, DType element) {
  using ffi::require;
  require(args.x.dtype == element, "x must be ", element);
  require(args.channels > 0 && args.channels % 8 == 0, "8 must divide the channels");
  require(args.run_tokens > 0 && args.run_tokens < kMostCount, "the plan's run is out of range");
  const auto covering = [](int64_t count, int64_t size) { return (count + size - 1) / size; };
  grid.task_blocks = covering(args.channels, kBlockThreads * kThreadChannels);
  grid.by_task = divisor(grid.task_blocks);
  grid.sequences = sequences, grid.runs = covering(args.tokens, args.run_tokens);
  const int64_t blocks = (sequences + grid.runs) * grid.task_blocks;
  require(blocks >> 31 == 0, "the batch is too large");
  return blocks;
}

inline void require_short_rows(const Tensor<2>& rows) {
  ffi::require(static_cast<uint64_t>(rows.stride[0]) >> 31 == 0,
               "a row's stride must be below 4 GiB");
}

}  // namespace conv
