// Generated from tools/kernels/delta/backward/windows/steps.cuh. Do not edit.
// The order of a block's steps, and the copies that run ahead of them.
//
// A job is one window with all the heads that share a q, k or v, whose gradients it sums in a fixed
// order. The blocks take the jobs in turn.
#pragma once

#include "delta/backward/windows/shared.cuh"
#include "ptx/copy.cuh"
#include "ptx/tma.cuh"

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

constexpr int kPrefetchBytes = 128;

// Into L2. A row has `columns` elements.
DEVICE void prefetch_rows(const Tensor<3>& tensor, const Step& step, int head, int columns) {
  const int token = step.thread() / 4, bytes = element_bytes(tensor.dtype);
  if (!tensor.present || token >= step.length) return;
  const char* const row = row_of(tensor, step.token + token, head, bytes);
#pragma unroll 1
  for (int at = step.thread() % 4 * kPrefetchBytes; at < columns * bytes;
       at += 4 * kPrefetchBytes) {
    ptx::prefetch_element(row + at);
  }
}

DEVICE void prefetch_gate(const Tensor<2>& gate, const Step& step) {
  const int token = step.thread();
  if (!gate.present || token >= step.length) return;
  const int64_t offset = (step.token + token) * gate.stride[0] + step.head * gate.stride[1];
  ptx::prefetch_element(static_cast<const char*>(gate.data) + offset * element_bytes(gate.dtype));
}

template <class Args>
DEVICE int64_t state_offset(const Args& args, const Step& step) {
  const int bytes = 2 * static_cast<int>(args.value_dim) * static_cast<int>(args.key_dim);
  return int64_t{step.place * static_cast<int>(args.heads) + step.head} * bytes;
}

// Starts the step's first two panels, and brings the rest of its head into L2.
template <class Rule, class Args>
DEVICE void look_ahead(const Problem<Args>& problem, Storage& shared, const Step& step) {
  if (step.length == 0) return;
  const Args& args = problem.args;
#pragma unroll 1
  for (int panel = 0; panel < 2; ++panel) start_panel(problem, shared, step, panel);
  if (step.first_channel > 0) return;
  const int64_t first = state_offset(args, step);
  const int bytes = 2 * static_cast<int>(args.value_dim) * static_cast<int>(args.key_dim);
#pragma unroll 1
  for (int at = step.thread() * kPrefetchBytes; at < bytes; at += kWindowThreads * kPrefetchBytes) {
    ptx::prefetch_element(problem.states + first + at);
    ptx::prefetch_element(problem.grad_states + first + at);
  }
  prefetch_gate(args.beta, step);
  prefetch_rows(args.q, step, step.head_of(problem.q_sharers), args.key_dim);
  prefetch_rows(args.k, step, step.head_of(problem.k_sharers), args.key_dim);
  Rule::prefetch(problem, step);
}

}  // namespace delta::backward
