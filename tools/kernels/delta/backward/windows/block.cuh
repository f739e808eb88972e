// The windows' kernel, for any delta rule. All warps of a block work on one step.
//
// A path leads from a source, which is S or a token's key, to a later sink, which is G or a token's
// query or eraser. It is scaled by every gate between the two. A `Rule` has the gates, and follows
// the paths. In the order of a step:
//
//   prefetch     during the step before: what it will load
//   constructor  starts the loads that can wait for the products
//   weigh        the write gate, on a piece of dV
//   share        what other warps need after the products. A barrier follows.
//   follow       adds the gradients of q and k to the block's sums. A barrier follows.
//   finish       what crosses the warps
#pragma once

#include "delta/backward/windows/products.cuh"
#include "delta/backward/windows/rows.cuh"

namespace delta::backward {

template <class Rule, class Variant>
DEVICE void look_ahead(const StepView<Variant>& next) {
  start_panels<2>(next, 0);
  if (next.step.window.length == 0) return;
#ifndef NO_STATE_PREFETCH
  if (next.first_channel() == 0) States<Variant>::prefetch(next);
#endif
#ifndef NO_RULE_PREFETCH
  Rule::prefetch(next);
#endif
}

template <class Rule, class Variant>
DEVICE void take_step(const StepView<Variant>& view, const StepView<Variant>& next,
                      States<Variant>& states) {
  Rows<Variant> rows(view);
  Rule rule(view);
  Gradients sums = {};
  PairRow pairs(view.warp, view.lane());
  multiply_values(view, states, sums, pairs, [&](int panel) {
    rows.store_grad_values(panel, [&](int piece, EightSums& grad) { rule.weigh(piece, grad); });
  });
  pairs.split(view.shared);
  rule.share(pairs, rows.store_factors());
  ptx::sync_block();

  look_ahead<Rule>(next);
  rows.store_grad_beta();
  rule.follow(sums, pairs);
  states.start(next);
  ptx::sync_block();

  rule.finish();
  rows.store_gradient(kQueries);
  rows.store_gradient(kKeys);
  start_rows(next);
}

template <class Variant, class Rule>
DEVICE void run_windows(const Problem<typename Variant::Args>& problem) {
  const uint32_t warp = warp_index();
  const auto view_of = [&](const Step& step) {
    const uint32_t thread = ptx::opaque(ptx::thread_index());
    return StepView<Variant>{problem, problem.args, ptx::shared_memory<Storage>(),
                             step,    thread,       warp};
  };
  ptx::allow_next_kernel();
  ptx::wait_previous_kernel();
  const int windows = problem.list->count;
  Step step = step_of(problem, windows, ptx::block_index(), 0, 0);
  States<Variant> states;
  look_ahead<Rule>(view_of(step));
  states.start(view_of(step));
  start_rows(view_of(step));
#pragma unroll 1
  while (ptx::ballot(step.window.length > 0)) {
    const Step next = step_after(view_of(step), windows);
    take_step<Rule>(view_of(step), view_of(next), states);
    step = next;
  }
  ptx::wait_copies<0>();
}

}  // namespace delta::backward
