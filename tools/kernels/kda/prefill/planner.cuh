// The planner warp. The scheduler and the replay route give it chunks of 64 tokens.
#pragma once

#include "delta/padding.cuh"
#include "kda/prefill/replay.cuh"
#include "kda/prefill/step_list.cuh"

namespace kda {

struct Planner : StepList<Traits> {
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
    open();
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
    close();
    if (last_launch == (replayed == args.heads)) return;
    const int first_token = scheduler::SequenceScan<Traits>{args, 0}.end;
    delta::zero_rows(args, ptx::block_index(), first_token, end_token, lane_index(), 32,
                     args.value_dim);
  }
};

}  // namespace kda
