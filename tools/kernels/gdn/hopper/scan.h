// A launcher's side of a scan on Hopper: checks its arguments, and fills in its parameters.
#pragma once

#include "delta/tensor_maps.h"
#include "gdn/checks.h"
#include "gdn/hopper/parameters.h"

namespace gdn {

// The times are those of dispatch/tuning.py, fitted again to known lengths.
inline Alternatives checked_alternatives(const Problem& problem) {
  const auto& [args, gates, plan] = problem;
  ffi::require(args.rounds == 2 && !args.split_values && args.even_segments &&
                   args.blocks >= 2 * args.team_heads,
               "the device can choose only from a plan with even cuts and room for a V split");
  const int32_t unit = args.output_cost;
  Alternatives offer{plan.teams / 2, unit * 13 / 10, (9 * unit + 5) / 10,
                     divisor(2 * plan.team_size)};
  check_chunk_cost(args, offer.split_job_cost, unit);
  const float groups = plan.head_groups;
  offer.whole = {4.0f, 2.0f, 1.78f, plan.teams / groups};
  offer.split = {3.1f, 1.41f, 1.28f, offer.split_teams / groups};
  offer.hand_over = 10.0f;
  offer.cp_rounds = 5.2f;
  offer.fix_up_step = 1.65f;
  offer.contention = 0.125f;
  const auto bytes_of = [](const Tensor<4>& pool) {
    return pool.present * ffi::info(pool.dtype).bits / 8;
  };
  const float rate = args.bytes_per_us,
              rows = args.q_heads + args.k_heads + args.v_heads + args.heads;
  offer.chunk_transfer = rows * kChunk * kHeadDim * 2 / rate;
  offer.state_transfer = args.heads * kStateElements *
                         (bytes_of(args.initial_state) + bytes_of(args.output_state)) / rate;
  offer.slice_waves = static_cast<float>(args.heads * kStateWarps) / args.blocks;
  return offer;
}

// All but the tensor maps, which need the driver.
template <class Traits>
void describe_scan(Parameters& parameters, const Args& args, DType element) {
  check_problem<Traits>(args, element);
  ffi::require(args.key_dim == kHeadDim && args.value_dim == kHeadDim, "the head size must be 128");
  ffi::require(args.fix_up_rows == 16 || (args.fix_up_rows == 32 && !args.split_values),
               "the fix-up takes 16 rows for each state warpgroup, or for one");
  ffi::require(args.summary_cost <= args.output_cost, "the plan's costs are out of order");
  ffi::require(args.rounds <= 2, "the plan has too many rounds");
  const bool cp = args.segment_chunks > 0;
  Problem& problem = parameters.problem;
  const int64_t counters = cp ? kSummarised + 2 * args.blocks : 0;
  problem = {args, checked_gates(args),
             checked_plan<Traits>(args, {kHeadDim, kStateElements, kStateWarps}, counters)};
  problem.plan.summarising_blocks = cp ? args.blocks : 0;
  parameters.alternatives = args.device_chooses ? checked_alternatives(problem) : Alternatives{};
}

inline void encode_activations(Parameters& parameters) {
  const Args& args = parameters.problem.args;
  auto encode = [&](TensorMap& map, const Tensor<3>& tensor, int64_t heads) {
    delta::encode_rows(map, tensor, args, heads, kHeadDim, kChunk);
  };
  encode(parameters.q, args.q, args.q_heads);
  encode(parameters.k, args.k, args.k_heads);
  encode(parameters.v, args.v, args.v_heads);
  encode(parameters.output, args.output, args.heads);
}

inline void encode_swaps(Parameters& parameters) {
  const Args& args = parameters.problem.args;
  parameters.swaps_initial = cuda::encode_states(parameters.initial_states, args.initial_state,
                                                 args.initial_slots, args.heads);
  parameters.swaps_final = cuda::encode_states(parameters.final_states, args.output_state,
                                               args.output_slots, args.heads);
}

}  // namespace gdn
