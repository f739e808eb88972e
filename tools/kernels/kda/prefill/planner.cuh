// The planner warp. The scheduler and the replay route give it chunks of 64 tokens, which it lists
// as steps.
#pragma once

#include "delta/padding.cuh"
#include "kda/prefill/replay.cuh"

namespace kda {

struct Planner {
  Header& shared;
  const Problem& problem;
  uint32_t n = 0;

  DEVICE void publish(const Step& step, bool exists) {
    const uint32_t through = warp_running_sum<32, uint32_t>(exists), place = through - 1;
    const uint32_t end = n + ptx::shuffle(through, 31);
    if (end > kOrders) shared.consumed.wait(end - 1 - kOrders);
    ptx::sync_warp();  // Once a step is out, that barrier can move on and leave a lane behind.
    if (exists) {
      shared.step(n + place) = step;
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
      const int index = lane_index() % 16, left = chunk.length - kStep * index;
      const int steps = greater(divide_up(chunk.length, kStep), 1);
      const auto& [last, checkpoint] = chunk.sinks;
      const bool keeps = checkpoint.kind != StatePlace::kRegisters;
      const bool both = keeps && last.kind != StatePlace::kRegisters;
      Step step{chunk.token + lesser(kStep * index, chunk.length)};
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
      publish(step, half_warp() < count && index < steps + both);
      later_chunks -= 2;
    });
  }

  // The work of the heads that are not replayed. Returns the last offset.
  DEVICE int list_exact_work(int replayed) {
    const uint32_t block = ptx::block_index();
    scheduler::LaunchPlan plan = problem.plan;
    plan.head_groups -= replayed;
    if (replayed > 0 && plan.head_groups > 0) plan.by_head_groups = divisor(plan.head_groups);
    const scheduler::Scheduler<Traits> work{problem.args, plan, block, shared.sequences};
    return work.for_each_part([&](const auto& sequence, const scheduler::JobPart& part) {
      const uint32_t head = replayed > 0 ? shared.heads.order[part.head_group] : part.head_group;
      list(scheduler::ChunkPlanner<Traits>{problem.args, plan, block, sequence, part, head});
    });
  }

  DEVICE void run() {
    const Args& args = problem.args;
    const bool last_launch = problem.plan.summarising_blocks == 0;
    // A step with no tokens brings the other roles' code and the tensor maps into their caches.
    publish({0, 0, Step::kAdvances}, lane_index() == 0);
    ReplayShare share(shared, problem);
    if (args.replays) share.measure();
    // The later launches read the probe's results without waiting.
    if (!last_launch) ptx::wait_previous_kernel();
    ptx::allow_next_kernel();
    const int replayed = args.replays ? sort_heads(shared.heads, problem) : 0;
    const bool exact = replayed < args.heads && (last_launch || args.segment_chunks > 0);
    const int end_token = exact ? list_exact_work(replayed) : share.end_token;
    if (replayed > 0) {
      share.divide_line(replayed);
      share.for_each_run([&](const auto& run, int skipped) { list(run, skipped); });
    }
    publish({static_cast<int32_t>(n), 0, Step::kEnds}, lane_index() < problem.preparers);
    if (last_launch == (replayed == args.heads)) return;
    const int first_token = scheduler::SequenceScan<Traits>{args, 0}.end;
    delta::zero_rows(args, ptx::block_index(), first_token, end_token, lane_index(), 32,
                     args.value_dim);
  }
};

}  // namespace kda
