// One lane of a preparer loads its step by TMA, and first stores the outputs that an earlier step
// has left in the slot. Rows past the last token load as zeros and are not stored.
#pragma once

#include "common/ragged.cuh"
#include "kda/prefill/shared.cuh"

namespace kda {

class Copies {
 public:
  DEVICE Copies(Header& shared, const Problem& problem, uint32_t preparer)
      : shared_(shared), problem_(problem), loaded_(shared.copies.loaded[preparer]) {}

  // By each of the block's first kOrders threads.
  DEVICE static void init(Header& shared, int thread) {
    if (thread < kWarps) {
      auto& [gates, keys, values] = shared.copies.loaded[thread];
      ptx::init(gates, 1);
      ptx::init(keys, 1);
      ptx::init(values, 1);
    }
    if (thread < kMostSlots) shared.copies.outputs[thread] = {};
    ptx::fence_async_proxy();
  }

  DEVICE void start_gates(const Step& step, uint32_t scratch) const {
    if (!ptx::elect_one()) return;
    const int panels = problem_.gate_columns / 64;
    const int rows = problem_.args.log_gate.present ? step.length : 0;
    ptx::arrive_expecting(loaded_.gates, panels * kPanelBytes);
#pragma unroll
    for (int i = 0; i < 2 * kKeyPanels; ++i) {
      if (i >= panels) continue;
      ptx::tma_load(panel(scratch, i), problem_.maps.log_gate,
                    ragged_tile(step.token, rows, step.head, 64 * i), loaded_.gates);
    }
  }

  // Slot `index` has been consumed, and is now for `step`.
  DEVICE void take_over(uint32_t index, uint32_t slot, const Step& step) const {
    if (!ptx::elect_one()) return;
    const CopyTable::Outputs left = shared_.copies.outputs[index];
    shared_.copies.outputs[index] = {
        step.token, static_cast<uint16_t>(step.rows_for(Step::kOutputs)), step.head};
    ptx::fence_async_proxy();
    if (left.rows == 0) return;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (i >= value_panels()) continue;
      ptx::tma_store(panel(slot, kValuePanels + i), problem_.maps.output,
                     ragged_tile(left.token, left.rows, left.head, value_column(i)));
    }
    ptx::tma_commit_stores();
  }

  // q, k and the erase gate go where their decayed forms will replace them.
  DEVICE void start_keys(const Step& step, uint32_t slot) const {
    if (!ptx::elect_one()) return;
    const bool erases = problem_.args.erase_gate.present;
    ptx::arrive_expecting(loaded_.keys, (2 + erases) * kKeyPanels * kPanelBytes);
    auto load = [&](Panel first, const TensorMap& map, int head, int rows) {
#pragma unroll
      for (int i = 0; i < kKeyPanels; ++i) {
        ptx::tma_load(panel(slot, panel_of(first, 4 * i)), map,
                      ragged_tile(step.token, rows, head, 64 * i), loaded_.keys);
      }
    };
    load(kQueryPanels, problem_.maps.q, step.q_head, step.rows_for(Step::kOutputs));
    load(kKeysPanels, problem_.maps.k, step.k_head, step.length);
    if (erases) load(kEraserPanels, problem_.maps.erase_gate, step.head, step.length);
  }

  DEVICE void start_values(const Step& step, uint32_t slot) const {
    if (!ptx::elect_one()) return;
    const bool gated = problem_.args.write_gate.present;
    ptx::tma_wait_stores();
    ptx::arrive_expecting(loaded_.values, (value_panels() << gated) * kPanelBytes);
    auto load = [&](int first, const TensorMap& map, int head) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if (i >= value_panels()) continue;
        const int rows = step.rows_for(Step::kReadsValues);
        ptx::tma_load(panel(slot, first + i), map,
                      ragged_tile(step.token, rows, head, value_column(i)), loaded_.values);
      }
    };
    load(kValuePanels, problem_.maps.v, step.v_head);
    if (gated) load(kValuePanels + value_panels(), problem_.maps.write_gate, step.head);
  }

  DEVICE void await_gates() const { await(loaded_.gates); }
  DEVICE void await_keys() const { await(loaded_.keys); }

  DEVICE void finish_step() {
    ptx::fence_async_proxy();  // for wgmma, and for the next gates
    await(loaded_.values);
    parity_ ^= 1;
  }

  // Takes this preparer's turns from `n` on, for the slots that the last of `steps` steps fill.
  DEVICE void drain(uint32_t n, uint32_t index, uint32_t steps) const {
#pragma unroll 1
    for (; n < steps + problem_.slots; n += problem_.preparers, index += problem_.preparers) {
      if (index >= problem_.slots) index -= problem_.slots;
      if (n < problem_.slots) continue;
      shared_.consumed.wait(n - problem_.slots);
      take_over(index, problem_.slots_begin + index * problem_.slot_bytes, {});
    }
    if (ptx::elect_one()) ptx::tma_wait_stores();
  }

 private:
  DEVICE void await(ptx::Barrier& loaded) const {
    ptx::sync_warp();
    ptx::wait(loaded, parity_);
  }

  DEVICE void* panel(uint32_t offset, uint32_t index) const {
    return &shared_.at<char>(offset + index * kPanelBytes);
  }
  DEVICE int value_panels() const { return problem_.state_warps / 4; }
  DEVICE int value_column(int panel) const { return first_block_row(problem_) + 64 * panel; }

  Header& shared_;
  const Problem& problem_;
  CopyTable::Barriers& loaded_;
  uint32_t parity_ = 0;
};

DEVICE void send_outputs(const Problem&, Tile&, const Step&, uint32_t) {}

}  // namespace kda
