// Launches attention on Hopper: the schedule, and the kernel that starts up beside it.
#pragma once

#include "attention/checks.h"
#include "attention/hopper/parameters.h"
#include "host/tensor_map.h"

namespace attention {

enum KernelIndex { kSchedule, kJobs };

constexpr cuda::Kernel kKernels[] = {
    {"attention_schedule", 32, 0},
    {"attention_hopper", kThreads, kSharedBytes},
};

static cuda::Program<2> program(kKernels);

static void attach(const void* cubin, size_t bytes) { program.attach(cubin, bytes); }

static void launch(const Args& args, DLDevice device) {
  Parameters parameters;
  parameters.call = checked_call(args, variant::kDType, variant::kHeadDim);
  if (args.q_tokens == 0) return;

  const cuda::Program<2>::Scope gpu(program, device);
  // Columns past the head size lie outside the maps, and load as zeros.
  auto encode = [&](TensorMap& map, Tensor<3> tensor, int64_t tokens, int64_t heads, int rows) {
    if (tokens == 0) tensor.data = args.q.data;  // a map needs a valid address
    cuda::encode_ragged_tiles(map, tensor, tokens, heads, args.head_dim, rows);
  };
  encode(parameters.q, args.q, args.q_tokens, args.heads, kStripRows);
  encode(parameters.k, args.k, args.k_tokens, args.kv_heads, variant::kKeys);
  encode(parameters.v, args.v, args.k_tokens, args.kv_heads, variant::kKeys);
  gpu.launch(kSchedule, 1, parameters.call, false);
  gpu.launch(kJobs, args.blocks, parameters, true);
}

}  // namespace attention
