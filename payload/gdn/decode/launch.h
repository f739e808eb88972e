// Generated from tools/kernels/gdn/decode/launch.h. Do not edit.
// Launches GDN decode: one kernel, chosen by the state's shape, dtype and strides.
#pragma once

#include "delta/steps/checks.h"
#include "gdn/decode/parameters.h"
#include "generated/gdn_decode_args.h"
#include "generated/gdn_decode_variant.h"
#include "host/launch.h"

namespace gdn::decode_step {

enum KernelIndex { kFp32By1, kFp32By2, kNarrow, kStrided, kAnySize, kKernelCount };

constexpr cuda::Kernel kKernels[kKernelCount] = {
    {"gdn_decode_fp32_1", kBlockThreads, 0},   {"gdn_decode_fp32_2", kBlockThreads, 0},
    {"gdn_decode_narrow", kBlockThreads, 0},   {"gdn_decode_strided", kBlockThreads, 0},
    {"gdn_decode_any_size", kBlockThreads, 0},
};
constexpr int kKernelPasses[kKernelCount] = {1, 2, kNarrowPasses, kStridedPasses, kAnySizePasses};

static cuda::Program<kKernelCount> program(kKernels);

static void attach(const void* cubin, size_t bytes) { program.attach(cubin, bytes); }

inline void check(const Args& args) {
  using ffi::require;
  for (const DType dtype : {args.q.dtype, args.k.dtype, args.v.dtype, args.output.dtype}) {
    require(dtype == variant::kDType, "decode's q, k, v and output must be ", variant::kDType);
  }
  require(args.tokens == 1, "decode takes one token for each sequence, got ", args.tokens);
  check_sizes(args, args.sequences);
  require(args.passes == 1 || args.passes == 2, "the plan's passes must be 1 or 2, got ",
          args.passes);
}

template <int kRank>
uint32_t short_stride(const Tensor<kRank>& tensor, int axis, int64_t size) {
  const uint64_t bytes = size > 1 ? byte_stride(tensor, axis) : 0;
  ffi::require(bytes >> 32 == 0, "only the state may have strides of 4 GiB or more");
  return bytes;
}

inline Parameters prepare(const Args& args) {
  auto view = [&](const auto& tensor, int64_t heads) {
    return View{static_cast<char*>(tensor.data), short_stride(tensor, 0, args.sequences),
                short_stride(tensor, 2, heads)};
  };
  auto by_head = [&](const Tensor<1>& tensor) {
    return View{static_cast<char*>(tensor.data), 0, short_stride(tensor, 0, args.heads)};
  };
  auto slots = [&](const Tensor<1>& indices) {
    return Slots{static_cast<const char*>(indices.data), short_stride(indices, 0, args.sequences),
                 indices.present ? ffi::info(indices.dtype).bits / 8 : 0};
  };
  Parameters p{};
  p.by_heads = divisor(args.heads);
  p.by_group = divisor(args.heads / args.key_heads);
  p.heads = args.heads;
  p.slots = args.slots;
  p.one = 1;
  p.read = slots(args.read_slots);
  p.write = args.write_slots.present ? slots(args.write_slots) : p.read;
  p.q = view(args.q, args.key_heads);
  p.k = view(args.k, args.key_heads);
  p.v = view(args.v, args.heads);
  p.output = view(args.output, args.heads);
  p.a = {view(args.a, args.heads), args.a.dtype};
  p.b = {view(args.b, args.heads), args.b.dtype};
  p.a_log = {by_head(args.a_log), args.a_log.dtype};
  p.dt_bias = {by_head(args.dt_bias), args.dt_bias.dtype};
  p.scale = args.scale;
  p.l2norm = args.l2norm;
  p.state = view_pool(args.state);
  p.key_dim = args.key_dim;
  p.value_dim = args.value_dim;
  return p;
}

inline KernelIndex choose_kernel(const Args& args, const Pool& pool) {
  if (args.key_dim != kHeadSize || args.value_dim != kHeadSize) return kAnySize;
  if (!is_dense(pool)) return kStrided;
  if (args.state.dtype != DType::kFloat32) return kNarrow;
  return args.passes == 1 ? kFp32By1 : kFp32By2;
}

static void launch(const Args& args, DLDevice device) {
  check(args);
  if (args.sequences == 0) return;
  Parameters parameters = prepare(args);
  const KernelIndex kernel = choose_kernel(args, parameters.state);
  const int64_t rows = args.sequences * args.heads * args.value_dim;
  const cuda::Program<kKernelCount>::Scope gpu(program, device);
  gpu.launch(kernel, rows / (kPassRows * kKernelPasses[kernel]), parameters, false);
}

}  // namespace gdn::decode_step
