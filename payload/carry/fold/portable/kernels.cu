// Generated from tools/kernels/carry/fold/portable/kernels.cu. Do not edit.
// Folds a chain in plain fp32, since the rounding of tensor cores would add up over the ranks. A
// block has 32 rows of one head. Each lane has four rows and four of every 128 columns.
#include "carry/fold/portable/parameters.h"
#include "common/access.cuh"
#include "ptx/copy.cuh"

namespace carry {

constexpr int kPanels = kMostKeyDim / 128;

struct Folder {
  SharedStorage& shared;
  const Chain<Args> chain;
  const int size = chain.args.key_dim, warp = warp_index();
  const int slices = size / kSliceRows, panels = divide_up(size, 128);
  // Each lane shares its rows with one neighbour and its columns with another, which halves the
  // time that each read of shared memory takes.
  const int lane = lane_index(), own_row = 4 * (lane / 8 * 2 + lane / 2 % 2);
  const int own_column = 16 * warp + 4 * (lane / 4 % 2 * 2 + lane % 2);

  // The slices come in the order of their use: by step, then by panel.
  struct Place {
    int step, panel = 0, slice = 0;
  };

  DEVICE void fetch(Place& next, int stage) const {
    if (next.step < chain.args.steps) {
      const int column = 128 * next.panel + 4 * lane;
      const auto& maps = chain.args.transitions;
      const float* from = chain.row_of(maps, next.step, next.slice * kSliceRows + warp) + column;
#pragma unroll
      for (int row = 0; row < kSliceRows; row += kWarps) {
        ptx::copy_async(ptx::shared_address(&shared.slices[stage][row + warp][4 * lane]),
                        from + row * maps.stride[2], column < size);
      }
    }
    ptx::commit_copies();
    if (++next.slice == slices) next = {next.step, next.panel + 1};
    if (next.panel == panels) next = {next.step + 1};
  }

  DEVICE void add_slice(Float4 (&sums)[4], int slice, int stage) const {
#pragma unroll 8
    for (int k = 0; k < kSliceRows; ++k) {
      const float* m = &shared.slices[stage][k][own_column];
      const float* before = &shared.rows[slice * kSliceRows + k][own_row];
      const Float4 right = *reinterpret_cast<const Float4*>(m);
      const Float4 left = *reinterpret_cast<const Float4*>(before);
#pragma unroll
      for (int i = 0; i < 16; ++i) sums[i / 4].of[i % 4] += left.of[i / 4] * right.of[i % 4];
    }
  }

  // Calls visit(panel, column) for each four columns that this lane has.
  template <class Visit>
  DEVICE void for_own(Visit visit) const {
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      if (const int column = 128 * panel + own_column; column < size) visit(panel, column);
    }
  }

  DEVICE void run(int first_row) const {
    const int first = chain.first_step();
    Float4 sums[kPanels][4] = {};
    const auto load = [&](Float4(&part)[4], int step, int column) {
#pragma unroll
      for (int row = 0; row < 4; ++row) {
        const float* from = chain.added(step, first_row + row, step == first);
        if (from && column < size) part[row] = *reinterpret_cast<const Float4*>(from + column);
      }
    };

    const auto store = [&](int done) {
      for_own([&](int panel, int column) {
#pragma unroll
        for (int row = 0; row < 4; ++row) {
          float* to = chain.result(done, first_row + row) + column;
          *reinterpret_cast<Float4*>(to) = sums[panel][row];
        }
      });
    };

    Place next = {first + 1};
    for (int stage = 0; stage < kSlices - 1; ++stage) fetch(next, stage);
    for_own([&](int panel, int column) { load(sums[panel], first, column); });
    for (int step = first + 1, stage = 0; step < chain.args.steps; ++step) {
      if (chain.traced()) store(step);
      ptx::sync_block();
      for_own([&](int panel, int column) {
        const auto& own = sums[panel];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const Float4 rows = {own[0].of[i], own[1].of[i], own[2].of[i], own[3].of[i]};
          *reinterpret_cast<Float4*>(&shared.rows[column + i][own_row]) = rows;
        }
      });
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        if (panel == panels) break;
        auto& own = sums[panel];
        Float4 added[4] = {};  // It arrives during the product.
        load(added, step, 128 * panel + own_column);
        for (Float4& row : own) row = {};
        for (int slice = 0; slice < slices; ++slice, stage = (stage + 1) % kSlices) {
          ptx::wait_copies<kSlices - 2>();
          ptx::sync_block();
          fetch(next, (stage + kSlices - 1) % kSlices);
          add_slice(own, slice, stage);
        }
#pragma unroll
        for (int i = 0; i < 16; ++i) own[i / 4].of[i % 4] += added[i / 4].of[i % 4];
      }
    }
    store(chain.args.steps);
  }
};

}  // namespace carry

KERNEL(32 * carry::kWarps, 2) carry_fold(GRID_CONSTANT carry::Args args) {
  using namespace carry;
  const int blocks = args.rows / kBlockRows, block = ptx::block_index();
  const Folder folder{ptx::shared_memory<SharedStorage>(), {args, block / blocks}};
  folder.run(block % blocks * kBlockRows + folder.own_row);
}
