// Generated from tools/kernels/residuals/portable/launch.h. Do not edit.
// Launches one pass of attention residuals, as the plan divides it.
#pragma once

#include "common/column_sums.h"
#include "generated/residuals_cuda_args.h"
#include "generated/residuals_cuda_variant.h"
#include "host/launch.h"
#include "residuals/checks.h"
#include "residuals/portable/parameters.h"

namespace residuals {

enum KernelIndex {
  kAttend,
  kAttendBackward,
  kMerge,
  kMergeBackward,
  kFew,
  kFewBackward,
  kSum,
  kHeld,  // for one source, and after it for each more
  kKernelCount = kHeld + kTileRows
};

// The values of a plan's `few`.
enum Rows { kManyRows, kFewRows, kHeldRows };

constexpr uint32_t kMostSharedBytes = 227 * 1024;
constexpr cuda::Kernel kKernels[kKernelCount] = {
    {"residuals_attend", kAttendThreads, kMostSharedBytes},
    {"residuals_attend_backward", kAttendThreads, kMostSharedBytes},
    {"residuals_merge", kBlockThreads, kMostSharedBytes},
    {"residuals_merge_backward", kBlockThreads, kMostSharedBytes},
    {"residuals_attend_few", kAttendThreads, kMostSharedBytes},
    {"residuals_attend_few_backward", kAttendThreads, kMostSharedBytes},
    {"residuals_query_gradient", column_sums::kThreads, sizeof(column_sums::Storage)},
    {"residuals_held_1", kHeldThreads, sizeof(HeldSums)},
    {"residuals_held_2", kHeldThreads, sizeof(HeldSums)},
    {"residuals_held_3", kHeldThreads, sizeof(HeldSums)},
    {"residuals_held_4", kHeldThreads, sizeof(HeldSums)},
    {"residuals_held_5", kHeldThreads, sizeof(HeldSums)},
    {"residuals_held_6", kHeldThreads, sizeof(HeldSums)},
    {"residuals_held_7", kHeldThreads, sizeof(HeldSums)},
    {"residuals_held_8", kHeldThreads, sizeof(HeldSums)},
};
constexpr int kElementBytes = ffi::info(variant::kDType).bits / 8;

static cuda::Program<kKernelCount> program(kKernels);

static void attach(const void* cubin, size_t bytes) { program.attach(cubin, bytes); }

constexpr int32_t covering(int64_t size, int64_t unit) { return (size + unit - 1) / unit; }

inline void check_held(const Args& args, KernelIndex kernel) {
  ffi::require(kernel == kAttend && args.sources <= kTileRows && args.teams == 1,
               "only a forward pass of few sources can hold its rows, in one team");
  const int warps =
      covering(args.width * kElementBytes, 32 * kPieceBytes * held_pieces(args.sources));
  ffi::require(args.team_warps == warps && 32 * warps <= kHeldThreads, "to hold these rows takes ",
               warps, " warps, of at most ", kHeldThreads / 32);
}

inline void check_teams(const Args& args, KernelIndex kernel) {
  using ffi::require;
  const int steps = covering(args.width * kElementBytes, kStepBytes);
  const int most = kKernels[kernel].threads / 32;
  const int64_t warps = args.team_warps;
  require(
      warps >= 1 && warps <= std::min(steps, most) && args.teams >= 1 && args.teams <= most / warps,
      "a block cannot have ", args.teams, " teams of ", warps, " warps at this width");
  const bool merge = args.prior.present;
  const int lane_columns = covering(steps, warps) * kStepBytes / (32 * kElementBytes);
  require(!merge || lane_columns <= kMergeLaneColumns, "a merge of this width needs more than ",
          warps, " warps");
  if (args.few) {
    const int queries = kernel == kAttend ? kFewForwardQueries : kTileRows;
    require(!merge && args.sources <= kTileRows && args.query_count <= queries && args.stages > 0 &&
                args.keep_queries,
            "the kernels for few rows cannot take this pass, or need it all in shared memory");
    require(kernel == kAttend || lane_columns <= kFewLaneColumns[args.query_count],
            "so many queries of this width need more than ", warps, " warps");
  }
  require(args.stages >= merge && args.stages <= kMostStages, "this pass cannot have ", args.stages,
          " stages");
}

inline SharedLayout lay_out(const Parameters& p, KernelIndex kernel) {
  int rows = p.sources, sums = 0, tables = 0, scales = 0;
  if (kernel == kAttend) {
    sums = p.source_tiles * sizeof(TileSums<false>);
    tables = p.source_tiles * sizeof(Table);
  } else if (kernel == kAttendBackward) {
    rows += p.query_count;
    sums = p.source_tiles * sizeof(TileSums<true>);
    tables = p.query_tiles * p.source_tiles * 2 * sizeof(Table);
    scales = p.source_tiles * sizeof(SourceScales);
  } else {
    rows += kernel == kMerge ? 1 : 2;
    sums = 2 * sizeof(MergeSums);
  }
  SharedLayout layout;
  layout.pitch = covering(p.row_bytes, kStepBytes) * kStepBytes + (kernel < kMerge) * kPieceBytes;
  layout.stage_bytes = rows * layout.pitch;
  layout.first_team = p.keep_queries * p.query_count * layout.pitch;
  layout.sums = p.stages * layout.stage_bytes;
  layout.tables = layout.sums + p.team_warps * sums;
  layout.scales = layout.tables + tables;
  layout.team_bytes = layout.scales + scales;
  return layout;
}

template <int kRank>
View view_of(const Tensor<kRank>& tensor) {
  const int bytes = ffi::info(tensor.dtype).bits / 8;
  return {static_cast<char*>(tensor.data), tensor.stride[0] * bytes, tensor.stride[1] * bytes};
}

inline Parameters prepare(const Args& args, KernelIndex kernel) {
  Parameters p{view_of(args.blocks),       view_of(args.queries),    view_of(args.prior),
               view_of(args.grad_out),     view_of(args.prior_lse),  view_of(args.grad_lse),
               view_of(args.out),          view_of(args.lse),        view_of(args.grad_blocks),
               view_of(args.grad_queries), view_of(args.grad_prior), view_of(args.grad_prior_lse)};
  p.query_sums = static_cast<float*>(args.workspace.data);
  p.tokens = args.tokens;
  p.sources = args.sources;
  p.query_count = args.query_count;
  p.source_tiles = covering(args.sources, kTileRows);
  p.query_tiles = covering(args.query_count, kTileRows);
  const int most = std::max(p.sources, p.query_count);
  p.tile_rows = tile_rows_for(std::max(most, 2));
  p.width = args.width;
  p.row_bytes = args.width * kElementBytes;
  p.team_warps = args.team_warps;
  p.teams = args.teams;
  p.stages = args.stages;
  p.all_teams = std::min(args.grid * args.teams, args.tokens);
  p.keep_queries = args.keep_queries != 0;
  p.eps = args.eps;
  p.inverse_width = 1.0 / args.width;
  p.shared = lay_out(p, kernel);
  return p;
}

static void launch(const Args& args, DLDevice device) {
  check_call(args);
  const bool backward = args.grad_out.present;
  const auto kernel = static_cast<KernelIndex>((args.prior.present ? kMerge : kAttend) + backward);
  const bool held = args.few == kHeldRows;
  ffi::require(args.blocks.dtype == variant::kDType, "blocks must be ", variant::kDType);
  (held ? check_held : check_teams)(args, kernel);
  ffi::require(args.grid >= 1 && args.grid <= 1 << 24, "the grid cannot have ", args.grid,
               " blocks");
  Parameters p = prepare(args, kernel);
  check_workspace(args, p.all_teams);
  const int shared_bytes =
      held ? sizeof(HeldSums) : p.shared.first_team + p.teams * p.shared.team_bytes;
  ffi::require(shared_bytes == args.shared_bytes, "the plan counts on ", args.shared_bytes,
               " bytes of shared memory, and its choices take ", shared_bytes);

  const cuda::Program<kKernelCount>::Scope gpu(program, device);
  const int chosen = held ? kHeld + p.sources - 1 : args.few ? kFew + backward : kernel;
  const int blocks = covering(p.all_teams, p.teams), threads = held * 32 * p.team_warps;
  if (blocks > 0) gpu.launch(chosen, blocks, shared_bytes, p, false, false, threads);
  if (backward) gpu.launch(kSum, column_sums::blocks_for(p.query_count * p.width), p, false);
}

}  // namespace residuals
