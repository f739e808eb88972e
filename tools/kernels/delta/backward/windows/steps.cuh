// The order of a block's steps, and the copies that run ahead of them.
//
// A job is one window with all the heads that share a q, k or v, whose gradients it sums in a fixed
// order. The blocks take the jobs in turn.
#pragma once

#include "delta/backward/windows/shared.cuh"
#include "ptx/copy.cuh"

namespace delta::backward {

// Without its window.
template <class Args>
DEVICE Step step_of(const Problem<Args>& problem, int job, int member, int channel) {
  const int nth = divide(job, problem.by_groups), group = job - nth * problem.groups;
  return {{}, nth, job, group * problem.group + member, channel, group, member};
}

template <class Variant>
DEVICE Step step_after(const StepView<Variant>& view) {
  const Step& step = view.step;
  const int member = step.member + view.ends_head();
  const bool ends_job = member == view.problem.group;
  return step_of(view.problem, step.job + ends_job * ptx::block_count(), ends_job ? 0 : member,
                 view.ends_head() ? 0 : step.first_channel + kSlice);
}

// It joins the next group of copies.
template <class Variant>
DEVICE void start_next_window(const StepView<Variant>& view) {
  if (view.thread > 0) return;
  const Window* const list = view.problem.list->windows;
  const int nth = step_after(view).nth, windows = view.shared.windows;
  ptx::copy_async(ptx::shared_address(&view.shared.next_window), list + lesser(nth, windows - 1),
                  nth < windows);
}

// One group of copies for each panel, even if it does not exist.
template <int kCount, class Variant>
DEVICE void start_panels(const StepView<Variant>& view, int first) {
  const int left = static_cast<int>(view.args.value_dim) - 64 * first, head = view.step.head;
  if (kCount == 1 && left <= 0) return ptx::commit_copies();
  const char* const rows[] = {view.own_row(view.args.grad_output, head),
                              view.own_row(view.problem.grad_updates, head),
                              view.own_row(view.problem.residuals, head)};
#pragma unroll
  for (int piece = 0; piece < 2 * kCount; ++piece) {
    const Tile* const tiles = view.shared.panels[(first + piece / 2) % 2];
#pragma unroll
    for (int kind = 0; kind < kValueKinds; ++kind) {
      ptx::copy_async(ptx::shared_address(&tiles[kind]) + view.own_piece(piece % 2),
                      rows[kind] + 128 * first + 64 * piece, view.has_row() && 32 * piece < left);
    }
    if (piece % 2) ptx::commit_copies();
  }
}

// Likewise for q and k, unless the step before had the same.
template <class Variant>
DEVICE void start_rows(const StepView<Variant>& view) {
  const int left = static_cast<int>(view.args.key_dim) - view.first_channel();
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int sharers = view.sharers(Side(i));
    if (Variant::kSlices == 1 && view.step.follows_sharer(sharers)) continue;
    const char* const row = view.own_row(i ? view.args.k : view.args.q, view.step.head_of(sharers));
#pragma unroll
    for (int piece = 0; piece < kSlice / 32; ++piece) {
      ptx::copy_async(ptx::shared_address(view.shared.rows[i]) + view.own_piece(piece),
                      row + 2 * view.first_channel() + 64 * piece,
                      view.has_row() && 32 * piece < left);
    }
  }
  ptx::commit_copies();
}

}  // namespace delta::backward
