// Prefill for per-channel gates (GDN-2 and KDA). One persistent block runs on each SM, and a step
// of 16 tokens passes through three roles.
//
//   planner     1 warp          finds the block's share of the work and lists its steps
//   preparers   2 to 13 warps   load a step each, apply its gates, and form T and P
//   state       up to 8 warps   the recurrence itself, for 16 columns of V each
//
// Steps are short because the decay inside one must fit an operand's range, or else costs a matrix
// product for each halving of the step. V may be spread over several blocks, each of which repeats
// the preparation.
//
// With cuts or replays the kernel runs twice. Between the two, the fix-up carries states across the
// cuts and checks the replays' seams. Before them, the probe picks the heads to replay.
#include "delta/fix_up.cuh"
#include "kda/prefill/block.cuh"
#include "kda/prefill/planner.cuh"
#include "kda/prefill/probe.cuh"

KERNEL(32 * kda::kWarps, 1) kda_steps(GRID_CONSTANT kda::Problem problem) {
  using namespace kda;
  const bool last_launch = problem.plan.summarising_blocks == 0;
  if (problem.args.replays && last_launch && replays_did_everything(problem)) return;
  run_block<Job::kPrefill>(
      problem,
      [](const StateWarp& warp) {
        ptx::wait_previous_kernel();
        run_states(Recurrence{warp});
      },
      [&](Header& shared) { Planner{{shared, problem}}.run(); });
}

KERNEL(kda::kFixUpThreads, 1) kda_fix_up(GRID_CONSTANT kda::Problem problem) {
  static_assert(sizeof(delta::SliceFixUp<128>::Rounded) == kda::kFixUpBytes);
  const kda::Args& args = problem.args;
  const uint32_t block = ptx::block_index();
  if (block >= problem.fix_up_blocks) {
    ptx::allow_next_kernel();
    ptx::wait_previous_kernel();
    return kda::close_seam(problem, block - problem.fix_up_blocks);
  }
  const uint32_t head =
      block / static_cast<uint32_t>(args.value_dim / 16) % static_cast<uint32_t>(args.heads);
  if (args.replays && ptx::load_relaxed(&problem.warm_ups[head]) > 0) return;
  delta::fix_up_slices<128, kda::Traits>(args, problem.plan, args.fix_up_crews);
}

KERNEL(kda::kProbeThreads, 1) kda_probe(GRID_CONSTANT kda::Problem problem) {
  ptx::allow_next_kernel();
  kda::probe_head(problem);
}
