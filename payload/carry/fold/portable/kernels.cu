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

  // Slices are numbered through the panels of a step, and through the steps after the first.
  DEVICE void fetch(int number, int first_step) const {
    const int step = first_step + 1 + number / (slices * panels);
    const int column = number / slices % panels * 128 + 4 * lane_index();
    for (int row = warp; row < kSliceRows && step < chain.args.steps; row += kWarps) {
      const float* from =
          chain.row_of(chain.args.transitions, step, number % slices * kSliceRows + row);
      ptx::copy_async(ptx::shared_address(&shared.slices[number % kSlices][row][4 * lane_index()]),
                      from + column, column < size);
    }
    ptx::commit_copies();
  }

  DEVICE void add_slice(Float4 (&sums)[kWarpRows], int number) const {
#pragma unroll 8
    for (int k = 0; k < kSliceRows; ++k) {
      const float* m = &shared.slices[number % kSlices][k][4 * lane_index()];
      const float* before = shared.rows[warp][number % slices * kSliceRows + k];
      const Float4 right = *reinterpret_cast<const Float4*>(m);
      const Float4 left = *reinterpret_cast<const Float4*>(before);
#pragma unroll
      for (int i = 0; i < 4 * kWarpRows; ++i)
        sums[i / 4].of[i % 4] += left.of[i / 4] * right.of[i % 4];
    }
  }

  DEVICE void run(int first_row) const {
    const int first = chain.first_step();
    Float4 sums[kPanels][kWarpRows];
    const auto for_own = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < kPanels * kWarpRows; ++i) {
        const int column = i / kWarpRows * 128 + 4 * lane_index();
        if (column < size) visit(sums[i / kWarpRows][i % kWarpRows], i % kWarpRows, column);
      }
    };
    const auto begin_step = [&](int step) {
#pragma unroll
      for (int i = 0; i < kPanels * kWarpRows; ++i) sums[i / kWarpRows][i % kWarpRows] = {};
      for_own([&](Float4& own, int row, int column) {
        const float* added = chain.added(step, first_row + row, step == first);
        if (added) own = *reinterpret_cast<const Float4*>(added + column);
      });
    };

    for (int number = 0; number < kSlices - 1; ++number) fetch(number, first);
    begin_step(first);
    for (int step = first + 1, number = 0; step < chain.args.steps; ++step) {
      ptx::sync_warp();
      for_own([&](const Float4& own, int row, int column) {
        for (int i = 0; i < 4; ++i) shared.rows[warp][column + i][row] = own.of[i];
      });
      begin_step(step);
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        for (int slice = 0; slice < slices && panel < panels; ++slice, ++number) {
          ptx::wait_copies<kSlices - 2>();
          ptx::sync_block();
          fetch(number + kSlices - 1, first);
          add_slice(sums[panel], number);
        }
      }
    }
    for_own([&](const Float4& own, int row, int column) {
      *reinterpret_cast<Float4*>(chain.result(first_row + row) + column) = own;
    });
  }
};

}  // namespace carry

KERNEL(32 * carry::kWarps, 2) carry_fold(GRID_CONSTANT carry::Args args) {
  using namespace carry;
  const int blocks = args.rows / kBlockRows, block = ptx::block_index();
  const Folder folder{ptx::shared_memory<SharedStorage>(), {args, block / blocks}};
  folder.run(block % blocks * kBlockRows + kWarpRows * folder.warp);
}
