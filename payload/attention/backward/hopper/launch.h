// Generated from tools/kernels/attention/backward/hopper/launch.h. Do not edit.
// Launches attention's backward pass on Hopper.
#pragma once

#include "attention/backward/hopper/parameters.h"
#include "attention/backward/launch.h"
#include "generated/attention_backward_hopper_args.h"
#include "host/tensor_map.h"

namespace attention {

enum KernelIndex { kPrepare, kPasses, kOnePass, kFinish, kKernelCount };

constexpr cuda::Kernel kKernels[] = {
    {"attention_prepare", kEndThreads, 0},
    {"attention_passes", kThreads, kSharedBytes},
    {"attention_one_pass", kThreads, kSharedBytes},
    {"attention_finish", kEndThreads, 0},
};

static cuda::Program<kKernelCount> program(kKernels);

static void attach(const void* cubin, size_t bytes) { program.attach(cubin, bytes); }

static void launch(const Args& args, DLDevice device) {
  Parameters parameters;
  Call& call = parameters.call;
  call = checked_call(args, variant::kDType, variant::kHeadDim, variant::kValueDim,
                      kBands * kBandRows);
  ffi::require(kHasOnePass || !args.one_pass, "this head size cannot be taken in one pass");
  if (args.q_tokens == 0 && args.k_tokens == 0) return;

  const cuda::Program<kKernelCount>::Scope gpu(program, device);
  // Columns past the head size lie outside the maps, and load as zeros.
  const auto encode = [&](TensorMap (&maps)[2], bool keys, int rows) {
    const int64_t tokens = keys ? args.k_tokens : args.q_tokens;
    Tensor<3> operands[] = {keys ? args.k : args.q, keys ? args.v : args.grad_output};
    for (int i = 0; i < 2; ++i) {
      if (tokens == 0) operands[i].data = args.workspace.data;  // a map needs a valid address
      cuda::encode_ragged_tiles(maps[i], operands[i], tokens, keys ? args.kv_heads : args.heads,
                                i ? args.value_dim : args.head_dim, rows);
    }
  };
  encode(parameters.of_keys.kept, true, kBandRows);
  encode(parameters.of_keys.streamed, false, variant::kQueriesInStep);
  if (!args.one_pass) {
    encode(parameters.of_queries.kept, false, kBandRows);
    encode(parameters.of_queries.streamed, true, variant::kKeysInStep);
  }
  gpu.launch(kPrepare, prepare_blocks(call), call, false);
  gpu.launch(args.one_pass ? kOnePass : kPasses, args.blocks, parameters, true);
  if (const uint32_t blocks = finish_blocks(call)) gpu.launch(kFinish, blocks, call, false);
}

}  // namespace attention
