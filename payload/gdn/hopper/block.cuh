// Generated from tools/kernels/gdn/hopper/block.cuh. Do not edit.
// A scan on Hopper: one persistent block for each SM, with a chunk of 64 tokens passing through
// five roles. The prefill is one scan, and its backward pass has two. They differ in a `Config`,
// and in the `Steps` that the state warps take.
//
//   planner    1 warp     finds the block's share of the work, lists its chunks and their gates
//   loader     1 thread   copies K, Q and V in and the outputs out, by TMA
//   Gram       4 warps    A and P, from K K^T and Q K^T
//   inverters  2 warps    T from A
//   state      8 warps    the recurrence itself
//
// With V split between two blocks, four state warps suffice, and the other four take every second
// chunk as a further Gram warpgroup. Between jobs a slot may carry states instead (swap.cuh). On
// the CP route, the first round makes summaries (summary.cuh), and the second opens with the fix-up
// (fix_up.cuh).
//
// Only the state role depends on the previous chunk; the others run ahead of it. Together the
// roles' loops nearly fill the 32 KB instruction cache, and the kernel is far slower once they
// overflow it.
#pragma once

#include "delta/padding.cuh"
#include "gdn/hopper/fix_up.cuh"
#include "gdn/hopper/gram.cuh"
#include "gdn/hopper/loader.cuh"
#include "gdn/hopper/planner.cuh"
#include "gdn/hopper/state_loop.cuh"
#include "scheduler/choice.cuh"

namespace gdn {

// A Config derives from this, and changes what it needs to.
template <class ScanTraits, class Number>
struct BasicScan {
  using Traits = ScanTraits;
  using Element = Number;
  static constexpr bool kDirect = false;   // no job follows another, and all states are plain
  static constexpr bool kChooses = false;  // The plan is in shared memory. That costs 1 to 2%.
  static constexpr bool kQueries = true;   // The steps use Q and P.
  static constexpr bool kRescaleKeys = !is_bf16(Element{}), kRescaleQueries = false;
};

constexpr int kPrefetchingWarp = 13, kPlannerWarp = 14;  // 1 and 2 of the last warpgroup

// The first chunk would wait for each of these in turn.
DEVICE void prefetch_first_needs(const Parameters& parameters) {
  const Args& args = parameters.problem.args;
  auto prefetch = [](const void* data) {
    if (data) ptx::prefetch_element(data);
  };
  prefetch(args.state_indices.data);
  prefetch(args.g.data);
  prefetch(args.beta.data);
  ptx::prefetch_map(parameters.k);
  ptx::prefetch_map(parameters.q);
  ptx::prefetch_map(parameters.v);
  ptx::prefetch_map(parameters.output);
}

// The same for what a block needs to find its work.
DEVICE void prefetch_claims(const Problem& problem) {
  const auto& [args, gates, plan] = problem;
  const int block = own_block(plan, ptx::block_index());
  if (args.cu_seqlens.data) ptx::prefetch_element(args.cu_seqlens.data);
  if (args.segment_chunks > 0) ptx::prefetch_element(Claims{problem}.claims + block);
  if (args.shortest_part > 0) ptx::prefetch_element(plan.claims + 2 * block);
}

// One warp chooses while the others copy the problem. False if the plan has no use for this block.
template <class Config>
DEVICE bool choose_plan(SharedStorage& shared, const Parameters& parameters) {
  const Problem& given = parameters.problem;
  auto& [args, gates, plan] = shared.chosen;
  const int word = ptx::thread_index() - 32;
  static_assert(sizeof(Problem) <= 8 * (kThreads - 32));
  Chosen chosen{false, false, false, static_cast<int32_t>(given.args.segment_chunks)};
  if (warp_index() == 0) {
    if (given.args.device_chooses)
      chosen = Chooser<typename Config::Traits>{given.args, parameters.alternatives}.choose();
  } else if (word < static_cast<int>(sizeof(Problem) / 8)) {
    reinterpret_cast<uint64_t*>(&shared.chosen)[word] =
        reinterpret_cast<const uint64_t*>(&given)[word];
  }
  ptx::sync_block();
  if (ptx::thread_index() == 0) {
    adopt(chosen, parameters.alternatives, args, plan);
    args.fix_up_rows = chosen.split_values || chosen.one_wave_of_slices ? 16 : 32;
  }
  ptx::sync_warp();
  if (warp_index() == 0) take_place(shared, shared.chosen);
  ptx::sync_block();
  return ptx::ballot(shared.place < plan.summarising_blocks + args.blocks);
}

template <class Config, template <class> class Steps>
DEVICE void run_chunks(const Parameters& parameters) {
  SharedStorage& shared = ptx::shared_memory<SharedStorage>();
  const Problem& given = parameters.problem;
  const Problem& problem = in_force<Config>(shared, given);
  const int group = warp_index() / 4, warp = warp_index() % 4;
  // The planner has much to do before it needs a barrier, so it does not wait for them here.
  auto await_barriers = [] { ptx::sync_threads(kAllButPlanner, kThreads - 32); };

  if constexpr (!Config::kDirect) {
    if (warp_index() == kPrefetchingWarp && ptx::elect_one()) {
      prefetch_claims(given);
      prefetch_first_needs(parameters);
    }
  }
  if constexpr (Config::kChooses) {
    if (!choose_plan<Config>(shared, parameters)) return;
  } else if constexpr (!Config::kDirect) {
    if (warp_index() == kPlannerWarp) take_place(shared, given);
    ptx::sync_block();
  }
  const uint32_t index = ptx::block_index();
  const uint32_t& place = Config::kDirect ? index : shared.place;
  const bool split = uniform<Config>(problem.args.split_values);
  const bool fixes_up = !Config::kDirect && ptx::ballot(problem.args.segment_chunks > 0 &&
                                                        !summarises(problem.plan, place));
  if (group < (split ? 1 : 2)) {
    ptx::grow_registers<kStateRegisters>();
    await_barriers();
    if (fixes_up) fix_up_states<typename Config::Traits>(shared, problem, group, warp);
    const int first_row = 64 * (group + own_half<Config>(shared, given)) + 16 * warp;
    StateLoop<Config, Steps>{{shared, parameters, group, warp, first_row}}.run();
    if (!Config::kDirect && summarises(problem.plan, place)) {
      return report_summarised(problem, place);
    }
    if (group == 0) {
      zero_rows(problem.args, own_block(problem.plan, place), shared.first_token, shared.end_token,
                32 * warp + lane_index(), 128, kHeadDim);
    }
  } else if (group < 3) {
    ptx::shrink_registers<kGramRegisters>();
    await_barriers();
    auto run = [&](bool l2norm) {
      Gram<Config>{{shared, given.plan, warp, group == 1, split ? 2u : 1u, l2norm}}.run();
    };
    // Even the code that a loop skips costs time, so the general kernel has a loop for each case.
    if (Config::kDirect) run(given.args.l2norm);
    else if (given.args.l2norm) run(true);
    else run(false);
  } else {
    ptx::shrink_registers<kSupportRegisters>();
    if (warp == 2) return Planner<Config>{shared, parameters, place}.run();
    if (warp == 0 && ptx::elect_one()) {
      shared.init_barriers(kStateWarps >> split);
      ptx::fence_async_proxy();
    }
    if (Config::kDirect && warp == 1 && ptx::elect_one()) prefetch_first_needs(parameters);
    await_barriers();
    if (warp < static_cast<int>(kInverseWarps)) {
      if (fixes_up) await_free_tiles(problem.args);
      if (fixes_up && warp == 1) lower_flags_if_last(problem);
      return run_inverter<Config>(shared, warp);
    }
    ptx::sync_threads(kPlannerAndLoader, 64);
    const Loader<Config> loader{shared, parameters, split, own_half<Config>(shared, given)};
    if (fixes_up) {
      if (ptx::elect_one()) loader.prefetch_first();
      await_free_tiles(problem.args);
    }
    if (ptx::elect_one()) loader.run();
  }
}

}  // namespace gdn
