// Generated from tools/kernels/kda/portable/planner.cuh. Do not edit.
// The planner warp. The scheduler gives it chunks of 64 tokens, which it lists as steps.
#pragma once

#include "delta/padding.cuh"
#include "kda/portable/shared.cuh"

namespace kda {

DEVICE void run_planner(Header& shared, const Problem& problem) {
  const Args& args = problem.args;
  uint32_t n = 0;
  auto publish = [&](const Step& step, bool exists) {
    const uint32_t through = warp_running_sum<32, uint32_t>(exists), place = through - 1;
    const uint32_t end = n + ptx::shuffle(through, 31);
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
  // Each half of the warp has a chunk. A step has one sink, so a second takes an empty step.
  const int end_token =
      scheduler::for_each_two_chunks(work, [&](const scheduler::Chunk& chunk, int count, int) {
        const int index = lane_index() % 16, left = chunk.length - kStep * index;
        const int steps = greater(divide_up(chunk.length, kStep), 1);
        const auto& [last, checkpoint] = chunk.sinks;
        const bool keeps = checkpoint.kind != StatePlace::kRegisters;
        const bool both = keeps && last.kind != StatePlace::kRegisters;
        Step step{{chunk.token + lesser(kStep * index, chunk.length)}};
        step.length = greater(lesser(left, kStep), 0);
        step.head = chunk.head;
        step.q_head = chunk.q_head;
        step.k_head = chunk.k_head;
        step.v_head = chunk.v_head;
        if (index == 0) step.source = chunk.source;
        if (index >= steps - 1) step.sink = keeps && index < steps ? checkpoint : last;
        step.duties = Step::kLoads * (step.source.kind != StatePlace::kRegisters) +
                      Step::kReadsValues * (chunk.pass != Pass::kTransition) +
                      Step::kOutputs * (chunk.pass == Pass::kOutputs) +
                      Step::kStores * (step.sink.kind != StatePlace::kRegisters);
        publish(step, half_warp() < count && index < steps + both);
      });
  publish({{0, kNoMore}}, lane_index() < problem.preparers);
  if (!scheduler::summarises(problem.plan, block)) delta::zero_padding(work, end_token);
}

}  // namespace kda
