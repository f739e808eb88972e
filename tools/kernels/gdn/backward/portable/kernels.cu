// The backward pass of GDN prefill by mma.sync, for every card and head size.
// delta/backward/launch.h lists its kernels.
#include "delta/backward/ends.cuh"
#include "gdn/backward/portable/gates.cuh"
#include "gdn/backward/portable/scans.cuh"

namespace gdn::backward {
using Windows = windows::Problem<Args>;
}

// The numbers are those of KernelIndex. The last cubin has the kernels from its own on.
#if !defined(ONLY_KERNEL) || ONLY_KERNEL == 0
KERNEL(gdn::kPortableThreads, 1) gdn_portable_reverse(GRID_CONSTANT gdn::backward::Scan scan) {
  gdn::backward::run_scan<gdn::backward::Reverse>(scan);
}
#endif

#if !defined(ONLY_KERNEL) || ONLY_KERNEL == 1
KERNEL(gdn::kPortableThreads, 1) gdn_portable_replay(GRID_CONSTANT gdn::backward::Scan scan) {
  gdn::backward::run_scan<gdn::backward::Replay>(scan);
}
#endif

#if !defined(ONLY_KERNEL) || ONLY_KERNEL == 2
KERNEL(delta::backward::kWindowThreads, 1)
gdn_portable_windows(GRID_CONSTANT gdn::backward::Windows problem) {
  delta::backward::run_windows<gdn::backward::Windowed, gdn::backward::SingleGate>(problem);
}
#endif

#if !defined(ONLY_KERNEL) || ONLY_KERNEL == 3
KERNEL(gdn::kSliceThreads, 1)
gdn_portable_fix_ups(GRID_CONSTANT delta::backward::FixUp<gdn::Args> both) {
  using Traits = delta::backward::ScanTraits<gdn::Traits, false>;
  delta::backward::fix_up_scans<gdn::variant::kMostKeyDim, Traits>(both);
}

KERNEL(32, 1) gdn_portable_list(GRID_CONSTANT gdn::backward::Windows problem) {
  delta::backward::run_list(problem, [&](uint32_t row) {
    delta::backward::zero_gates(problem.args.grad_g, row, problem.args.heads);
  });
}

KERNEL(column_sums::kThreads, 1) gdn_portable_totals(GRID_CONSTANT gdn::backward::Windows problem) {
  const Tensor<1>& biases = problem.args.grad_dt_bias;
  delta::backward::run_totals(problem, [&](int head, int, float sum) {
    store_float(biases.data, head * biases.stride[0], biases.dtype, sum);
  });
}
#endif
