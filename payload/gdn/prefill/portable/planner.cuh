// Generated from tools/kernels/gdn/prefill/portable/planner.cuh. Do not edit.
// The planner and the inverter, a warp each.
#pragma once

#include "delta/inverse.cuh"
#include "delta/padding.cuh"
#include "gdn/prefill/portable/shared.cuh"

namespace gdn {

// The reverse scan's beta scales the rows of A and what the keys write, and nothing else. Until its
// Gram warp has applied it, it stands in `key_read`.
template <class Traits>
DEVICE void compute_reverse_gates(Gates* gates, const LaunchPlan& plan, const Chunk& chunk,
                                  const LaneGates& own) {
  LaneGates unscaled = own;
  for (float& beta : unscaled.betas) beta = 1;
  compute_gates<Traits>(gates, plan, chunk, unscaled);
  for (int i = 0; i < kLaneTokens && gates; i += 2) {
    gates->key_read.pair_from(first_own_token(), i) = {own.betas[i], own.betas[i + 1]};
  }
}

// Each half of the warp has a chunk of its own. A prefill then zeroes the outputs of no sequence.
template <class Traits>
DEVICE void run_planner(const SharedStorage& shared, const Problem& problem) {
  const Args& args = problem.args;
  const GateInputs& inputs = problem.gates;
  const LaunchPlan& plan = problem.plan;
  uint32_t n = 0;
  auto publish = [&](const Chunk& chunk, int count) {
    const uint32_t slots = shared.layout.slots, own = n + half_warp();
    if (n + count > slots) shared->consumed.wait(n + count - 1 - slots);
    if (half_warp() >= count) return;
    if (lane_index() % 16 == 0) shared.chunk(own) = chunk;
    shared->planned.arrive(own);
  };

  const uint32_t place = ptx::block_index();
  const Scheduler<Traits> work{args, plan, place, shared->sequences};
  const int end_token =
      for_each_two_chunks(work, [&](const Chunk& chunk, int count, int tokens_left) {
        const RawGates raw =
            load_gates<Traits>(find_head_gates(args, inputs, chunk.head), chunk, tokens_left);
        const HeadDecay head =
            inputs.mode == kRawGate ? load_head_decay(args, chunk.head) : HeadDecay{};
        publish(chunk, count);
        const bool exists = half_warp() < count;
        Gates* gates = exists ? &shared.gates(n + half_warp()) : nullptr;
        const LaneGates own = decode_gates(raw, args, inputs, head);
        if constexpr (Traits::kReverse) compute_reverse_gates<Traits>(gates, plan, chunk, own);
        else compute_gates<Traits>(gates, plan, chunk, own);
        if (exists) shared->gates_ready.arrive(n + half_warp());
        n += count;
      });
  publish(Chunk{Pass::kEnd}, 1);

  if (Traits::kWindowChunks == 0 && !summarises(plan, place)) zero_padding(work, end_token);
}

template <class Element>
DEVICE void run_inverter(const SharedStorage& shared) {
  for (uint32_t n = 0; shared.await(n) != Pass::kEnd; ++n) {
    shared->gram_ready.wait(n);
    invert_in_place<Element>(*shared.t_or_p(n, false));
    shared->matrices_ready.arrive(n);
  }
}

}  // namespace gdn
