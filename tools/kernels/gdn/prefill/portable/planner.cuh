// The planner and the inverter, a warp each.
#pragma once

#include "delta/inverse.cuh"
#include "delta/padding.cuh"
#include "gdn/prefill/portable/shared.cuh"

namespace gdn {

// Each half of the warp has a chunk of its own. At the end it zeroes the outputs of no sequence.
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
        compute_gates<Traits>(gates, args, inputs, plan, chunk, raw, head);
        if (exists) shared->gates_ready.arrive(n + half_warp());
        n += count;
      });
  publish(Chunk{Pass::kEnd}, 1);

  if (!summarises(plan, place)) zero_padding(work, end_token);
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
