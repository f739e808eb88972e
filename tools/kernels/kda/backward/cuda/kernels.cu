// The backward pass of KDA and GDN-2. delta/backward/launch.h lists its kernels.
#define PAIRED_BLOCKS

#include "delta/backward/ends.cuh"
#include "kda/backward/cuda/gates.cuh"
#include "kda/backward/cuda/scans.cuh"

namespace kda::backward {
using Windows = windows::Problem<Args>;
}

// The numbers are those of KernelIndex. The last cubin has the kernels from its own on.
#if !defined(ONLY_KERNEL) || ONLY_KERNEL == 0
KERNEL(32 * kda::kWarps, 1) kda_backward_reverse(GRID_CONSTANT kda::backward::Scan scan) {
  kda::backward::run_scan<kda::Job::kReverse, kda::backward::Reverse>(scan);
}
#endif

#if !defined(ONLY_KERNEL) || ONLY_KERNEL == 1
KERNEL(32 * kda::kWarps, 1) kda_backward_replay(GRID_CONSTANT kda::backward::Scan scan) {
  kda::backward::run_scan<kda::Job::kReplay, kda::backward::Replay>(scan);
}
#endif

#if !defined(ONLY_KERNEL) || ONLY_KERNEL == 2
KERNEL(delta::backward::kWindowThreads, 1)
kda_backward_windows(GRID_CONSTANT kda::backward::Windows problem) {
  delta::backward::run_windows<kda::backward::Variant, kda::backward::ChannelGates>(problem);
}
#endif

#if !defined(ONLY_KERNEL) || ONLY_KERNEL == 3
KERNEL(kda::kFixUpThreads, 1)
kda_backward_fix_up(GRID_CONSTANT delta::backward::FixUp<kda::Args> both) {
  delta::backward::fix_up_scans<128, delta::backward::ScanTraits<kda::Traits, false>>(both);
}

KERNEL(32, 1) kda_backward_list(GRID_CONSTANT kda::backward::Windows problem) {
  delta::backward::run_list(
      problem, [&](uint32_t row) { kda::backward::zero_gate_rows(problem.args, row); });
}

KERNEL(column_sums::kThreads, 1) kda_backward_totals(GRID_CONSTANT kda::backward::Windows problem) {
  const Tensor<2>& biases = problem.args.grad_dt_bias;
  delta::backward::run_totals(problem, [&](int head, int channel, float sum) {
    store_float(biases.data, head * biases.stride[0] + channel * biases.stride[1], biases.dtype,
                sum);
  });
}
#endif
