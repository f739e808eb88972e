// Generated from tools/kernels/delta/backward/windows/block.cuh. Do not edit.
// The windows' kernel, for any delta rule. All warps of a block work on one step.
//
// A `Rule` supplies the gates. In the order of a step:
//
//   begin         what it needs before the products
//   weigh         the write gate, on a piece of dV
//   load, decode  a lane's gates, before and after a barrier
//   store         takes a lane's gradients of those
//   finish        what crosses the warps, after a barrier
#pragma once

#include "delta/backward/windows/paths.cuh"
#include "delta/backward/windows/rows.cuh"

namespace delta::backward {

template <class Element, class Rule, class Args>
DEVICE void take_step(const StepView<Args>& view, Step& next) {
  const Problem<Args>& problem = view.problem;
  const Args& args = view.args;
  const Step& step = view.step;
  const Rows<Element, Args> rows{view};
  Products<Element, Args> products(view);
  if (ptx::thread_index() == kWindowThreads - 1) next = step_after(view);
  Rule rule{rows};
  rows.find_factors();
  rule.begin();

  Gradients sums = {};
  products.run(sums, [&](int panel) {
    rows.store_grad_values(panel,
                           [&](const PanelPiece& at, float (&grad)[8]) { rule.weigh(at, grad); });
  });
  products.store_pairs();

  Tokens<Element, Rule::kChannels> tokens = {};
  uint32_t keys[kBlock] = {};
  const bool has_channels = view.has_channels();
  if (has_channels) {
    view.load_own(tokens.queries, args.q, step.head_of(problem.q_sharers));
    view.load_own(keys, args.k, step.head_of(problem.k_sharers));
    rule.load(tokens);
  }
  ptx::sync_block();
  look_ahead(problem, view.shared, next);
  rows.store_grad_beta();

  if (has_channels) {
#pragma unroll
    for (int i = 0; i < 2 * kBlock; ++i) {
      const float factor = view.of_own_token(view.factors.key, i / 2);
      tokens.keys[i % 2][i / 2] = factor * tokens.of_channel(keys[i / 2], i % 2);
    }
    rule.decode(tokens);
    Paths<Element, Rule::kChannels, Args> paths(view, tokens, sums);
    paths.to_later_blocks();
    if constexpr (Rule::kChannels) {  // There were no registers to keep these.
      view.load_own(tokens.queries, args.q, step.head_of(problem.q_sharers));
      rule.load_erase_gates(tokens);
    }
    paths.from_earlier_blocks();
    if constexpr (Rule::kChannels) rule.decode_erase_gates(tokens);
    step.apart([&] { paths.within_block(); });
    rows.add_to_sums(sums.queries, false);
    rows.add_to_sums(sums.keys, true);
    rule.store(tokens, sums.erasers);
  }
  ptx::sync_block();
  if (!view.ends_head()) return;
  rule.finish();
#pragma unroll 1
  for (int of_keys = 0; of_keys < 2; ++of_keys) rows.store_gradient(of_keys);
}

template <class Element, class Rule, class Args>
DEVICE void run_windows(const Problem<Args>& problem) {
  Storage& shared = ptx::shared_memory<Storage>();
  if (ptx::thread_index() < 128) shared.zeros[ptx::thread_index()] = {};
  ptx::allow_next_kernel();
  ptx::wait_previous_kernel();
  if (ptx::thread_index() == 0) shared.steps[0] = first_step_of(problem, ptx::block_index());
  ptx::sync_block();
  look_ahead(problem, shared, shared.steps[0]);
#pragma unroll 1
  for (uint32_t n = 0; ptx::ballot(shared.steps[n % 4].length > 0); ++n) {
    const StepView<Args> view{problem, problem.args, shared, shared.steps[n % 4],
                              shared.factors[n % 2]};
    take_step<Element, Rule>(view, shared.steps[(n + 1) % 4]);
  }
}

}  // namespace delta::backward
