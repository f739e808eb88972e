// Generated from tools/kernels/gdn/hopper/planner.cuh. Do not edit.
// The roles of one warp each: the planner and the inverters.
#pragma once

#include "delta/inverse.cuh"
#include "gdn/hopper/shared.cuh"

namespace gdn {

// Each half of the warp has a slot of its own, and its first lane announces it.
template <class Config>
struct Planner {
  using Traits = typename Config::Traits;

  SharedStorage& shared;
  const Parameters& parameters;
  const uint32_t& place;
  uint32_t n = 0;
  bool owes_swap = false;  // for the last job's state

  DEVICE static bool leads(int count) { return lane_index() % 16 == 0 && half_warp() < count; }

  DEVICE void announce(Ring<kPlanDepth>& ring, int count) const {
    ptx::sync_warp();
    if (kEveryLaneArrives ? half_warp() < count : leads(count)) ring.arrive(n + half_warp());
  }

  DEVICE void publish(const Chunk& chunk, int count) const {
    if (n == 0) ptx::sync_threads(kPlannerAndLoader, 64);  // The barriers exist.
    if (n + count > kPlanDepth) shared.retired.wait(n + count - 1 - kPlanDepth);
    if (leads(count)) shared.chunk(n + half_warp()) = chunk;
    announce(shared.planned, count);
  }

  // Slots with no tokens.
  DEVICE void publish_marks(const Chunk& mark, int count) {
    publish(mark, count);
    if (lane_index() == 0) shared.gates(n).step.continues = false;
    announce(shared.gates_ready, count);
    n += count;
  }

  DEVICE void publish_swap(StatePlace incoming, int head) {
    if (incoming.kind == StatePlace::kRegisters && !owes_swap) return;
    Chunk swap{Pass::kSwap, head, incoming, {owes_swap ? shared.outgoing : StatePlace{}}};
    swap.sink_head = shared.outgoing_head;
    publish_marks(swap, 1);
    ptx::sync_warp();  // Or ptxas takes n to differ between lanes, and runs out of registers.
  }

  DEVICE static StatePlace take_if(bool wanted, StatePlace& place) {
    const StatePlace taken = wanted ? place : StatePlace{};
    if (wanted) place = {};
    return taken;
  }

  DEVICE void plan_swap(ChunkPlanner<Traits>& job) {
    const bool swaps_in = parameters.swaps_initial;
    // A block's last state has nothing to overlap with.
    const bool swaps_out = parameters.swaps_final && !job.part.last;
    publish_swap(take_if(swaps_in && job.source.kind == StatePlace::kInitial, job.source),
                 job.head);
    owes_swap = swaps_out && job.sink.kind == StatePlace::kFinal;
    const StatePlace outgoing = take_if(owes_swap, job.sink);
    if (lane_index() == 0) {
      shared.outgoing = outgoing;
      shared.outgoing_head = job.head;
    }
  }

  DEVICE void plan_part(const Sequence& sequence, const JobPart& part) {
    const Args& args = parameters.problem.args;
    const GateInputs& inputs = parameters.problem.gates;
    const LaunchPlan& plan = parameters.problem.plan;
    const Problem& chosen = in_force<Config>(shared, parameters.problem);
    const uint32_t head = ChunkPlanner<Traits>::own_head(chosen.args, chosen.plan, place, part);
    ChunkPlanner<Traits> job{args, chosen.plan, place, sequence, part, head};
    if (lane_index() == 0) shared.head_gates = find_head_gates(args, inputs, job.head);
    if constexpr (!Config::kDirect) plan_swap(job);
    job.for_each_two([&](const Chunk& chunk, int count, int tokens_left) {
      publish(chunk, count);
      const RawGates raw = load_gates<Traits>(shared.head_gates, chunk, tokens_left);
      // After the gates are requested, so that the two latencies overlap.
      if (inputs.mode == kRawGate && !chunk.follows && lane_index() == 0) {
        shared.head_decay = load_head_decay(args, chunk.head);
      }
      ptx::sync_warp();
      Gates* gates = half_warp() < count ? &shared.gates(n + half_warp()) : nullptr;
      Units units;
      if (Traits::kReverse && goes_back<Traits>(chunk.pass)) {
        const bool ends = chunk.length - tokens_left == sequence.length;
        const float inside = gradient_unit(plan.scale);
        units = {ends ? 1.0f : inside, tokens_left == 0 ? 1.0f : inside};
      }
      compute_gates<Traits>(gates, plan, chunk, decode_gates(raw, args, inputs, shared.head_decay),
                            units);
      announce(shared.gates_ready, count);
      n += count;
    });
  }

  DEVICE void run() {
    const Problem& chosen = in_force<Config>(shared, parameters.problem);
    const Scheduler<Traits> work{chosen.args, chosen.plan, place, shared.sequences};
    auto visit = [&](const Sequence& sequence, const JobPart& part) { plan_part(sequence, part); };
    int end_token;
    if constexpr (Config::kDirect) end_token = work.for_own_job(visit);
    else end_token = work.for_each_part(visit);
    publish_swap({}, 0);
    const int first_token = work.scan().end;
    if (lane_index() == 0) {
      shared.first_token = first_token;
      shared.end_token = end_token;
    }
    // An end for each inverter.
    static_assert(kInverseWarps == 2);
    publish_marks(Chunk{Pass::kEnd}, 2);
  }
};

// The inverters take slots in turn.
template <class Config>
DEVICE void run_inverter(SharedStorage& shared, uint32_t first) {
  for (uint32_t n = first;; n += kInverseWarps) {
    const Pass pass = shared.await<Config>(n);
    if (pass == Pass::kEnd) return;
    shared.gram_ready.wait(n);
    // Read afresh: with no branch here, the direct kernel spills.
    if (shared.chunk(n).pass != Pass::kSwap) {
      // Both are one address. With the other form, NVRTC 13.0 spills in either case.
      Tile& t = (Config::Traits::kReverse ? shared.stages[n % kStages] : shared.stage(n)).t();
      // The product with T reads each half of the rows as far as its last diagonal block.
      store_fragment({}, t, 0, 1);
      store_fragment({}, t, 2, 3);
      invert_in_place<typename Config::Element>(t);
    }
    ptx::fence_async_proxy();  // for P too
    shared.inverse_ready.arrive_warp(n);
  }
}

}  // namespace gdn
