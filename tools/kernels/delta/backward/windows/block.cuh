// The windows' kernel, for any delta rule. All warps of a block work on one step.
//
// A path leads from a source, which is S or a token's key, to a later sink, which is G or a token's
// query or eraser. It is scaled by every gate between the two. A `Rule` has the gates, and follows
// the paths. In the order of a step:
//
//   Early        loads that start near the end of the step before
//   weights      the write gate of a panel, as a function that applies it to a piece of dV
//   load         loads that start after the products
//   share        what other warps need after the products. A barrier follows.
//   take_beta    beta's gradient is x . r, whose terms do not cancel even where keys repeat
//   follow       adds the gradients of q and k to the block's sums. A barrier follows.
//   finish       what crosses the warps
#pragma once

#include "delta/backward/windows/products.cuh"
#include "delta/backward/windows/rows.cuh"

namespace delta::backward {

template <class Variant, class Rule>
class Block {
  using View = StepView<Variant>;

 public:
  DEVICE explicit Block(const Problem<typename Variant::Args>& problem) : problem_(problem) {}

  DEVICE void run() {
    Step step = step_of(problem_, ptx::block_index(), 0, 0);
    const int windows = problem_.list->count;
    if (step.nth >= windows) return;
    if (ptx::thread_index() == 0) ptx::shared_memory<Storage>().windows = windows;
    const Window* const list = problem_.list->windows;
    step.window = list[step.nth];
    states_.init(view_of(step));
    ptx::sync_block();
    look_ahead(view_of(step));
    states_.start(view_of(step));
    start_loads(view_of(step));
#pragma unroll 1
    do step = take(view_of(step));
    while (ptx::ballot(step.window.length > 0));
    ptx::wait_copies<0>();
  }

 private:
  DEVICE View view_of(const Step& step) const {
    // ptxas would keep addresses from step to step, for which only bf16 with staged states has
    // room.
    constexpr bool kRoom = View::kStagesStates && is_bf16(typename Variant::Element{});
    const uint32_t thread = ptx::opaque(ptx::thread_index()) | (kRoom ? 0 : step.hidden_zero());
    return {problem_, problem_.args, ptx::shared_memory<Storage>(),
            step,     thread,        static_cast<uint32_t>(warp_index())};
  }

  DEVICE static void look_ahead(const View& next) {
    start_panels<2>(next, 0);
    if (next.step.window.length == 0) return;
    for (int panel = 0; panel < 2; ++panel) States<Variant>::stage(next, panel);
  }

  DEVICE void start_loads(const View& next) {
    of_rows_.start(next);
    of_rule_.start(next);
    start_rows(next);
  }

  // Returns the next step.
  DEVICE Step take(const View& view) {
    start_next_window(view);
    Rows<Variant> rows(view, of_rows_);
    Rule rule(view, of_rule_);
    Gradients sums = {};
    PairRow pairs(view.warp, view.lane());
    multiply_values(view, states_, sums, pairs, [&](int panel, auto multiply) {
      // Where the states are in registers, there are none for the weights beside them.
      if (!View::kStagesStates) multiply();
      const auto weights = rule.weights(panel);
      if (View::kStagesStates) multiply();
      rows.store_grad_values(panel, weights);
    });
    rule.load();
    pairs.split(view.shared);
    rule.share(pairs, rows.store_factors());
    ptx::sync_block();

    look_ahead(view_of(after(view)));
    rows.with_beta([&](float dot, float beta, float factor) { rule.take_beta(dot, beta, factor); });
    rule.follow(sums, pairs);
    const Step next = after(view);
    states_.start(view_of(next));
    ptx::sync_block();

    rule.finish();
#pragma unroll 1
    for (int side = 0; side < 2; ++side) rows.store_gradient(Side(side));
    start_loads(view_of(next));
    return next;
  }

  DEVICE static Step after(const View& view) {
    Step next = step_after(view);
    next.window = view.shared.next_window;
    return next;
  }

  const Problem<typename Variant::Args>& problem_;
  States<Variant> states_;
  typename Rows<Variant>::Early of_rows_;
  typename Rule::Early of_rule_;
};

template <class Variant, class Rule>
DEVICE void run_windows(const Problem<typename Variant::Args>& problem) {
  ptx::allow_next_kernel();
  ptx::wait_previous_kernel();
  Block<Variant, Rule>(problem).run();
}

}  // namespace delta::backward
