// Launches GDN prefill on Hopper. Either route is one launch.
#pragma once

#include "gdn/hopper/scan.h"
#include "gdn/prefill/hopper/variants.h"
#include "generated/gdn_hopper_variant.h"

namespace gdn {

constexpr cuda::Kernel kKernels[] = {
    {"gdn_prefill_chunks", kThreads, kSharedBytes},
    {"gdn_prefill_direct", kThreads, kSharedBytes},
    {"gdn_prefill_choosing", kThreads, kSharedBytes},
};

static cuda::Program<3> program(kKernels);

static void attach(const void* cubin, size_t bytes) { program.attach(cubin, bytes); }

inline bool moves_in_pairs(const Tensor<4>& pool) {
  return !pool.present || HAS_PAIRS(pool.data, ffi::info(pool.dtype).bits / 8, pool.stride[3],
                                    pool.stride[0] | pool.stride[1] | pool.stride[2]);
}

inline bool is_direct(const Problem& problem) {
  const auto& [args, gates, plan] = problem;
  return args.segment_chunks == 0 && args.sequences <= 32 &&
         args.sequences * plan.head_groups <= plan.teams && args.checkpoint_every == 0 &&
         !args.prefix_lens.present && moves_in_pairs(args.initial_state) &&
         moves_in_pairs(args.output_state);
}

static void launch(const Args& args, DLDevice device) {
  Parameters parameters;
  describe_scan<Traits>(parameters, args, variant::kDType);
  if (!has_work(args)) return;

  const cuda::Program<3>::Scope gpu(program, device);
  encode_activations(parameters);
  if (is_direct(parameters.problem))
    return gpu.launch(kDirectKernel, args.blocks, parameters, false);
  encode_swaps(parameters);
  gpu.launch(args.device_chooses ? kChoosingKernel : kGeneralKernel, args.rounds * args.blocks,
             parameters, false);
}

}  // namespace gdn
