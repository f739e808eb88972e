// The planner and the inverter, a warp each.
#pragma once

#include "delta/inverse.cuh"
#include "delta/padding.cuh"
#include "gdn/prefill/portable/shared.cuh"

namespace gdn {

// Each half of the warp has a chunk of its own. At the end it zeroes the outputs of no sequence.
DEVICE void run_planner(const Shared& shared, const Args& args, const LaunchPlan& plan) {
  uint32_t n = 0;
  auto publish = [&](const Chunk& chunk, int count) {
    const uint32_t slots = shared.layout.slots, own = n + half_warp();
    if (n + count > slots) shared->consumed.wait(n + count - 1 - slots);
    if (half_warp() >= count) return;
    if (lane_index() % 16 == 0) shared.chunk(own) = chunk;
    shared->planned.arrive(own);
  };

  const Shares<Args> shares{args, plan, shared->sequences};
  const int end_token = shares.for_each_part([&](const Sequence& sequence, const JobPart& part) {
    const ChunkPlanner<Args> planner{args, plan, sequence, part};
    planner.for_each_two([&](const Chunk& chunk, int count, int tokens_left) {
      const RawGates raw = load_gates(find_head_gates(args, plan, chunk.head), chunk, tokens_left);
      const HeadDecay head =
          plan.gate_mode == kRawGate ? load_head_decay(args, chunk.head) : HeadDecay{};
      publish(chunk, count);
      const bool exists = half_warp() < count;
      Gates* gates = exists ? &shared.gates(n + half_warp()) : nullptr;
      compute_gates(gates, args, plan, chunk, raw, head);
      if (exists) shared->gates_ready.arrive(n + half_warp());
      n += count;
    });
  });
  publish(Chunk{Pass::kEnd}, 1);

  if (summarises(plan)) return;
  zero_rows(args, plan, 0, shares.scan().end, lane_index(), 32, args.value_dim);
  zero_rows(args, plan, end_token, args.tokens, lane_index(), 32, args.value_dim);
}

template <class Element>
DEVICE void run_inverter(const Shared& shared) {
  for (uint32_t n = 0; shared.await(n) != Pass::kEnd; ++n) {
    shared->gram_ready.wait(n);
    invert_in_place<Element>(*shared.t_or_p(n, false));
    shared->matrices_ready.arrive(n);
  }
}

}  // namespace gdn
