// One warp locates a slice, a sequence for each lane at a time.
#include "carry/locate/slice.h"
#include "generated/carry_locate_cuda_args.h"
#include "scheduler/sequences.cuh"

KERNEL(32, 1) carry_locate(GRID_CONSTANT carry::Args args) {
  const carry::Slice<carry::Args> slice{args};
  const scheduler::Offsets all{args.cu_seqlens, args.ranks * args.tokens,
                               static_cast<int>(args.sequences)};
  scheduler::OffsetScan scan{all, 0};
  slice.clear(lane_index(), 32);
  if (lane_index() == 0) slice.offset(0) = slice.local(scan.end);
  ptx::sync_warp();
  while (!scan.done()) {
    const scheduler::Sequence own = scan.next();
    if (own.index < args.sequences) slice.place(own.index, own.begin, own.begin + own.length);
  }
  ptx::sync_warp();
  slice.add_pieces(lane_index(), 32);
}
