// Generated from tools/kernels/residuals/portable/parameters.h. Do not edit.
// The kernels' parameters and the layout of their shared memory. Shared by host and device.
#pragma once

#include "common/anywhere.h"
#include "common/tensor.h"

namespace residuals {

constexpr int kBlockThreads = 512;
constexpr int kAttendThreads = 384;  // Those kernels need more than 128 registers.
constexpr int kHeldThreads = 256;
constexpr int kMostStages = 4;
constexpr int kPieceBytes = 16;        // a lane's access
constexpr int kStepBytes = 128;        // a row is divided between warps in these
constexpr int kTileRows = 8;           // sources or queries in one tensor-core product
constexpr int kMergeLaneColumns = 16;  // the most that a lane of a merge holds

// For few sources and queries. The forward pass takes only so many queries, since with more the
// tensor cores keep up with memory. By their count, a lane of the backward pass has registers for
// so many columns.
constexpr int kFewForwardQueries = 4;
constexpr int kFewLaneColumns[kTileRows + 1] = {0, 32, 32, 24, 20, 16, 12, 8, 8};

// The least of 1, 2, 4 and 8 that is enough.
ANYWHERE constexpr int tile_rows_for(int rows) {
  return rows > 4 ? kTileRows : rows > 2 ? 4 : rows;
}

// Of each source, in a lane of a kernel that holds a token's rows in registers.
ANYWHERE constexpr int held_pieces(int sources) { return sources > 4 ? 2 : 4; }

// The warps of such a kernel leave their sums here, in two tables by turns.
struct HeldSums {
  float of[2][kHeldThreads / 32][kTileRows];
};

// Indexed by source or query, then by token. Strides are in bytes.
struct View {
  char* data;
  int64_t row_stride, token_stride;
};

// A number for each of 8 queries and 8 sources.
struct alignas(16) Table {
  float at[kTileRows][kTileRows];
};

// One warp's share of the sums along the rows of a tile. The forward pass has no `grad_dots`.
template <bool kBackward>
struct TileSums {
  Table dots;  // query . source
  float squares[kTileRows];
};

template <>
struct TileSums<true> : TileSums<false> {
  Table grad_dots;  // grad_out . source
};

// What the backward pass knows about 8 sources.
struct alignas(16) SourceScales {
  float inverse_rms[kTileRows];
  float own[kTileRows];  // the factor of a source in its own gradient
};

// The same share, in a merge.
struct alignas(16) MergeSums {
  float dot, squares, grad_dot;
};

// In bytes. A block has the queries, if it keeps them, and then each team's part: its stages, each
// warp's sums, the tables and the scales.
struct SharedLayout {
  int32_t pitch;  // of a row
  int32_t stage_bytes;
  int32_t first_team, team_bytes;
  int32_t sums, tables, scales;  // within a team's part
};

struct Parameters {
  View blocks, queries, prior, grad_out, prior_lse, grad_lse;
  View out, lse, grad_blocks, grad_queries, grad_prior, grad_prior_lse;
  float* query_sums;  // [teams that have a token, queries, width]
  int64_t tokens;
  int32_t sources, query_count, source_tiles, query_tiles;
  int32_t width, row_bytes;
  int32_t team_warps, teams, stages;
  int32_t all_teams;  // of the grid; no more than there are tokens
  bool keep_queries;
  float eps, inverse_width;
  SharedLayout shared;
  int32_t tile_rows;  // 2, 4 or 8: the least that holds the sources, and the queries
};

}  // namespace residuals
