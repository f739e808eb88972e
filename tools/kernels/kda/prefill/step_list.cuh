// A planner warp lists chunks as steps, for the other roles.
#pragma once

#include "kda/prefill/shared.cuh"

namespace kda {

template <class Traits>
struct StepList {
  Header& shared;
  const Problem& problem;
  uint32_t n = 0;

  DEVICE void publish(const Step& step, bool exists, int window = 0) {
    const uint32_t through = warp_running_sum<32, uint32_t>(exists), place = through - 1;
    const uint32_t end = n + ptx::shuffle(through, 31);
    if (end > kOrders) shared.consumed.wait(end - 1 - kOrders);
    ptx::sync_warp();  // Once a step is out, that barrier can move on and leave a lane behind.
    if (exists) {
      shared.step(n + place) = step;
      if (Traits::kWindowChunks > 0) shared.windows[(n + place) % kOrders] = window;
      shared.planned.arrive(n + place);
    }
    n = end;
  }

  // Each half of the warp has a chunk. A step has one sink, so a second takes an empty step.
  template <class Run>
  DEVICE void list(const Run& run, int skipped = 0) {
    int later_chunks = run.part.end - run.part.begin - 1 - half_warp();
    run.for_each_two([&](scheduler::Chunk chunk, int count, int) {
      if (half_warp() == 0) chunk.token += skipped, chunk.length -= skipped;
      skipped = 0;
      const int index = lane_index() % 16, steps = greater(divide_up(chunk.length, kStep), 1);
      const int before = kStep * (Traits::kReverse ? steps - 1 - index : index);
      const int left = chunk.length - before;
      const auto& [last, checkpoint] = chunk.sinks;
      const bool keeps = checkpoint.kind != StatePlace::kRegisters;
      const bool both = keeps && last.kind != StatePlace::kRegisters;
      Step step{chunk.token + lesser(before, chunk.length)};
      step.length = greater(lesser(left, kStep), 0);
      step.head = chunk.head;
      step.q_head = chunk.q_head;
      step.k_head = chunk.k_head;
      step.v_head = chunk.v_head;
      if (index == 0) step.source = chunk.source;
      if (index >= steps - 1) step.sink = keeps && index < steps ? checkpoint : last;
      step.duties = Step::kLoads * (step.source.kind != StatePlace::kRegisters) +
                    Step::kAdvances * (left > 0) +
                    Step::kReadsValues * (chunk.pass != Pass::kTransition) +
                    Step::kOutputs * (chunk.pass == Pass::kOutputs) +
                    Step::kStores * (step.sink.kind != StatePlace::kRegisters);
      if (index < steps - 1 || (later_chunks > 0 && !keeps)) step.duties |= Step::kRunsOn;
      if (Traits::kWindowChunks > 0 && index == 0 && chunk.window >= 0) step.duties |= Step::kKeeps;
      publish(step, half_warp() < count && index < steps + both, chunk.window);
      later_chunks -= 2;
    });
  }

  // A step with no tokens brings the other roles' code and the tensor maps into their caches.
  DEVICE void open() { publish({0, 0, Step::kAdvances}, lane_index() == 0); }

  DEVICE void close() {
    publish({static_cast<int32_t>(n), 0, Step::kEnds}, lane_index() < problem.preparers);
  }
};

}  // namespace kda
