// The planner warp. The scheduler gives it chunks of 64 tokens, which it lists as steps.
#pragma once

#include "delta/padding.cuh"
#include "kda/portable/shared.cuh"

namespace kda {

DEVICE void run_planner(Header& shared, const Problem& problem) {
  const Args& args = problem.args;
  uint32_t n = 0;
  // The lanes with a step must have the `place`s from 0 on.
  auto publish = [&](const Step& step, uint32_t place, bool exists) {
    const uint32_t end = n + ptx::warp_sum(exists);
    if (end > kOrders) shared.consumed.wait(end - 1 - kOrders);
    ptx::sync_warp();  // Once a step is out, that barrier can move on and leave a lane behind.
    if (exists) {
      shared.step(n + place) = step;
      shared.planned.arrive(n + place);
    }
    n = end;
  };

  const uint32_t block = ptx::block_index();
  const scheduler::Scheduler<Traits> work{args, problem.plan, block, shared.sequences};
  // Each half of the warp has a chunk. If there are two, the first is full.
  const int end_token =
      scheduler::for_each_two_chunks(work, [&](const scheduler::Chunk& chunk, int count, int) {
        const int index = lane_index() % 16, left = chunk.length - kStep * index;
        Step step{chunk.token + kStep * index, lesser(left, kStep)};
        step.head = chunk.head;
        step.q_head = chunk.q_head;
        step.k_head = chunk.k_head;
        step.v_head = chunk.v_head;
        if (index == 0) step.source = chunk.source;
        if (left <= kStep) step.sink = chunk.sinks[0];
        publish(step, scheduler::kChunk / kStep * half_warp() + index,
                half_warp() < count && (left > 0 || index == 0));
      });
  publish({0, kNoMore}, lane_index(), lane_index() < problem.preparers);
  delta::zero_padding(work, end_token);
}

}  // namespace kda
