// The order of a block's steps, and the copies that run ahead of them.
//
// A job is one window with all the heads that share a q, k or v, whose gradients it sums in a fixed
// order. The blocks take the jobs in turn.
#pragma once

#include "delta/backward/windows/shared.cuh"
#include "ptx/copy.cuh"

namespace delta::backward {

template <class Args>
DEVICE Step first_step_of(const Problem<Args>& problem, uint32_t job) {
  const uint32_t groups = static_cast<uint32_t>(problem.args.heads) / problem.group;
  const int nth = job / groups, group = job % groups;
  if (nth >= problem.list->count) return {};
  const Window* const windows = problem.list->windows;
  const Window window = windows[nth];
  return {window.token, window.length,        group * problem.group, 0, group, 0, window.place, 0,
          nth,          static_cast<int>(job)};
}

template <class Args>
DEVICE Step step_after(const StepView<Args>& view) {
  Step next = view.step;
  next.first_channel = view.ends_head() ? 0 : next.first_channel + kSlice;
  next.head += view.ends_head(), next.member += view.ends_head();
  const bool ends_job = next.member == view.problem.group;
  return ends_job ? first_step_of(view.problem, next.job + ptx::block_count()) : next;
}

// A thread has one piece of a panel in each half of the window.
struct PanelPiece {
  uint32_t token, column;

  DEVICE PanelPiece(const Step& step, int panel, int half)
      : token(step.thread() / 8 + 32 * half), column(64 * panel + step.thread() % 8 * 8) {}

  DEVICE uint32_t offset() const { return token_piece(token, column / 8 % 8); }
  DEVICE bool exists(const Step& step, int value_dim) const {
    return static_cast<int>(token) < step.length && static_cast<int>(column) < value_dim;
  }
  DEVICE char* in(const Tensor<3>& tensor, const Step& step, int head) const {
    return row_of(tensor, step.token + token, head) + 2 * column;
  }
};

// One group of copies, even if the panel does not exist.
template <class Args>
DEVICE void start_panel(const Problem<Args>& problem, Storage& shared, const Step& step,
                        int panel) {
  const Tensor<3>* const sources[] = {&problem.args.grad_output, &problem.grad_updates,
                                      &problem.residuals};
#pragma unroll
  for (int i = 0; i < 2 * kValueKinds && 64 * panel < problem.args.value_dim; ++i) {
    const PanelPiece piece(step, panel, i % 2);
    ptx::copy_async(ptx::shared_address(&shared.panels[panel % 2][i / 2]) + piece.offset(),
                    piece.in(*sources[i / 2], step, step.head),
                    piece.exists(step, problem.args.value_dim));
  }
  ptx::commit_copies();
}

// The step's first two panels. Asking L2 for its other inputs here as well is slower.
template <class Args>
DEVICE void look_ahead(const Problem<Args>& problem, Storage& shared, const Step& step) {
#pragma unroll 1
  for (int panel = 0; panel < 2 && step.length > 0; ++panel)
    start_panel(problem, shared, step, panel);
}

}  // namespace delta::backward
