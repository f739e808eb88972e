// Generated from tools/kernels/kda/portable/planner.cuh. Do not edit.
// The planner warp. GDN's division of work gives it chunks of 64 tokens, which it lists as steps.
#pragma once

#include "delta/padding.cuh"
#include "kda/portable/shared.cuh"

namespace kda {

DEVICE void run_planner(Header& shared, const Problem& problem) {
  const Call& args = problem.args;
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

  const gdn::Shares<Call> shares{args, problem.plan, shared.sequences};
  const int end_token =
      shares.for_each_part([&](const gdn::Sequence& sequence, const gdn::JobPart& part) {
        const gdn::ChunkPlanner<Call> planner{args, problem.plan, sequence, part};
        // Each half of the warp has a chunk. If there are two, the first is full.
        planner.for_each_two([&](const gdn::Chunk& chunk, int count, int) {
          const int index = lane_index() % 16, left = chunk.length - kStep * index;
          Step step{chunk.token + kStep * index, lesser(left, kStep)};
          step.head = chunk.head;
          step.q_head = chunk.q_head;
          step.k_head = chunk.k_head;
          step.v_head = chunk.v_head;
          if (index == 0) step.source = chunk.source;
          if (left <= kStep) step.sink = chunk.sinks[0];
          publish(step, gdn::kChunk / kStep * half_warp() + index,
                  half_warp() < count && (left > 0 || index == 0));
        });
      });
  publish({0, kNoMore}, lane_index(), lane_index() < problem.preparers);

  gdn::zero_rows(args, problem.plan, 0, shares.scan().end, lane_index(), 32, args.value_dim);
  gdn::zero_rows(args, problem.plan, end_token, args.tokens, lane_index(), 32, args.value_dim);
}

}  // namespace kda
