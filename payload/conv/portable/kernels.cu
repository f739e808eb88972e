// Generated from tools/kernels/conv/portable/kernels.cu. Do not edit.
// The causal convolution on every card. conv/forward.h has its tasks.
#include "conv/forward.h"
#include "conv/portable/lanes.cuh"
#include "generated/conv_cuda_args.h"
#include "generated/conv_cuda_variant_types.h"

namespace conv {

constexpr int kResidentBlocks = PTX_ARCH < 1000 ? 7 : 6;  // the most with no spill

KERNEL(kBlockThreads, kResidentBlocks) conv_forward(GRID_CONSTANT BasicParameters<Args> p) {
  take_task<variant::Element>(
      p,
      [&](auto lanes, int sequence) {
        SequenceTask<decltype(lanes), Args>(lanes, p.args, sequence).run();
      },
      [&](auto lanes, int, int from, int to) { take_run(lanes, p.args, from, to); });
}

}  // namespace conv
