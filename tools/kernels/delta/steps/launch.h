// Launches several tokens a step: one kernel, chosen by the states' shape, dtype and
// strides.
#pragma once

#include "delta/steps/checks.h"
#include "delta/steps/parameters.h"
#include "host/launch.h"

namespace delta::steps {

enum KernelIndex {
  kFp32,
  kBf16,
  kFp16,
  kBf16Stochastic,
  kFp16Stochastic,
  kStrided,
  kAnySize,
  kKernelCount
};

constexpr uint32_t kMostShared = staged_bytes(kMostHeadSize) + tree_bytes(kHeadSize, kDenseRows);
constexpr cuda::Kernel kKernels[kKernelCount] = {
    {"delta_steps_fp32", kBlockThreads, kMostShared},
    {"delta_steps_bf16", kBlockThreads, kMostShared},
    {"delta_steps_fp16", kBlockThreads, kMostShared},
    {"delta_steps_bf16_stochastic", kBlockThreads, kMostShared},
    {"delta_steps_fp16_stochastic", kBlockThreads, kMostShared},
    {"delta_steps_strided", kBlockThreads, kMostShared},
    {"delta_steps_any_size", kBlockThreads, kMostShared},
};

static cuda::Program<kKernelCount> program(kKernels);

static void attach(const void* cubin, size_t bytes) { program.attach(cubin, bytes); }

template <class Args>
KernelIndex choose_kernel(const BasicParameters<Args>& p) {
  if (p.args.key_dim != kHeadSize || p.args.value_dim != kHeadSize) return kAnySize;
  if (!is_dense(p.pool) || !is_dense(p.kept) || p.kept_step_stride % 16 != 0) return kStrided;
  switch (p.pool.dtype) {
    case DType::kFloat32:
      return kFp32;
    case DType::kBFloat16:
      return p.args.seeds.present ? kBf16Stochastic : kBf16;
    case DType::kFloat16:
      return p.args.seeds.present ? kFp16Stochastic : kFp16;
    default:
      return kStrided;
  }
}

template <class Args>
void launch_steps(const Args& args, DLDevice device, DType element) {
  const int64_t sequences = check_tables(args);
  check_sizes(args, sequences);
  ffi::require(args.q.dtype == element, "q must be ", element);
  ffi::require(args.parts == 1 || args.parts == 2 || args.parts == 4,
               "the plan's parts must be 1, 2 or 4, got ", args.parts);
  if (args.batch == 0 || args.tokens == 0) return;

  BasicParameters<Args> p{};
  p.args = args, p.sequences = sequences, p.scale = args.scale;
  p.by_heads = divisor(args.heads), p.by_group = divisor(args.heads / args.key_heads);
  p.kept = p.pool = view_pool(args.state);
  if (args.buffer.present) {
    p.kept = view_pool(args.buffer);
    p.kept_step_stride = byte_stride(args.buffer, 1);
  }
  const KernelIndex kernel = choose_kernel(p);
  const int rows = kernel == kAnySize   ? kAnySizeRows
                   : kernel == kStrided ? kStridedRows
                                        : kDenseRows;
  const int columns = kernel == kAnySize ? kMostHeadSize : kHeadSize;
  const int tiles = args.value_dim / (rows * kPassRows);
  p.parts = kernel < kStrided ? std::min<int64_t>(args.parts, tiles) : tiles;
  p.by_parts = divisor(p.parts), p.passes = tiles / p.parts;
  const cuda::Program<kKernelCount>::Scope gpu(program, device);
  gpu.launch(kernel, (sequences + args.starts.present) * args.heads * p.parts,
             staged_bytes(columns) + args.parents.present * tree_bytes(columns, rows), p, false);
}

}  // namespace delta::steps
