// One lane of a preparer loads its step by TMA, and first stores the outputs that an earlier step
// has left in the slot. Rows past the last token load as zeros and are not stored. The loads
// leave L2 first, so that the states in the workspace stay there. At K = 64 that costs more on a
// full card than it saves.
#pragma once

#include "common/ragged.cuh"
#include "kda/prefill/shared.cuh"

namespace kda {

class Copies {
 public:
  DEVICE Copies(Header& shared, const Problem& problem, uint32_t preparer)
      : shared_(shared), problem_(problem), loaded_(shared.copies.loaded[preparer]) {}

  // By one lane of each warp.
  DEVICE static void init(Header& shared, const Problem& problem, int warp) {
    auto& [gates, keys, values] = shared.copies.loaded[warp];
    ptx::init(gates, 1);
    ptx::init(keys, 1);
    ptx::init(values, 1);
    for (int slot = warp; slot < kMostSlots; slot += kWarps) shared.copies.outputs[slot] = {};
    ptx::fence_async_proxy();
    if (warp == 0) ptx::prefetch_map(problem.maps.output);
  }

  DEVICE void start_gates(const Step& step, uint32_t scratch) const {
    if (!ptx::elect_one()) return;
    const int rows = problem_.args.log_gate.present ? step.length : 0;
    ptx::arrive_expecting(loaded_.gates, problem_.gate_columns * (kPanelBytes / 64));
    load(scratch, 1, problem_.maps.log_gate, ragged_tile(step.token, rows, step.head, 0),
         problem_.gate_columns, loaded_.gates);
  }

  // Into slot `index`, which has been consumed. q, k and the erase gate go where their decayed
  // forms will replace them.
  template <Job kJob>
  DEVICE void start_keys(const Step& step, uint32_t index, uint32_t slot) const {
    if (!ptx::elect_one()) return;
    store_outputs(index, slot);
    const uint16_t outputs = step.rows_for(Step::kOutputs);
    shared_.copies.outputs[index] = {step.token, outputs, step.head};
    const bool erases = problem_.args.erase_gate.present;
    ptx::arrive_expecting(loaded_.keys, (2 + erases) * kKeyPanels * kPanelBytes);
    auto start = [&](Panel first, const TensorMap& map, int head, int rows) {
      load(slot + first * kPanelBytes, kNextKeyPanel, map, ragged_tile(step.token, rows, head, 0),
           kKeyDim, loaded_.keys);
    };
    start(kQueryPanels, problem_.maps.q, step.q_head, step.query_rows<kJob>());
    start(kKeysPanels, problem_.maps.k, step.k_head, step.length);
    if (erases) start(kEraserPanels, problem_.maps.erase_gate, step.head, step.length);
  }

  DEVICE void start_values(const Step& step, uint32_t slot) const {
    if (!ptx::elect_one()) return;
    const bool gated = problem_.args.write_gate.present;
    const uint32_t columns = 16 * problem_.state_warps, bytes = columns * (kPanelBytes / 64);
    ptx::tma_wait_stores();
    ptx::arrive_expecting(loaded_.values, bytes << gated);
    auto start = [&](uint32_t offset, const TensorMap& map, int head) {
      const int rows = step.rows_for(Step::kReadsValues);
      load(slot + kValuePanels * kPanelBytes + offset, 1, map,
           ragged_tile(step.token, rows, head, first_block_row(problem_)), columns, loaded_.values);
    };
    start(0, problem_.maps.v, step.v_head);
    if (gated) start(bytes, problem_.maps.write_gate, step.head);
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
      if (ptx::elect_one())
        store_outputs(index, problem_.slots_begin + index * problem_.slot_bytes);
    }
    if (ptx::elect_one()) ptx::tma_wait_stores();
  }

 private:
  // Calls copy(panel, coordinates) for `columns` columns, whose panels lie `apart`.
  template <class Copy>
  DEVICE void for_each_panel(uint32_t offset, int apart, ptx::Coordinates at, int columns,
                             Copy copy) const {
#pragma unroll 1
    do {
      copy(&shared_.at<char>(offset), at);
      offset += apart * kPanelBytes;
      at.x += 64;
    } while ((columns -= 64) > 0);
  }

  DEVICE void load(uint32_t offset, int apart, const TensorMap& map, ptx::Coordinates first,
                   int columns, ptx::Barrier& loaded) const {
    for_each_panel(offset, apart, first, columns, [&](void* panel, ptx::Coordinates at) {
      if constexpr (kKeyDim > 64) ptx::tma_stream(panel, map, at, loaded);
      else ptx::tma_load(panel, map, at, loaded);
    });
  }

  DEVICE void store_outputs(uint32_t index, uint32_t slot) const {
    const CopyTable::Outputs left = shared_.copies.outputs[index];
    ptx::fence_async_proxy();
    if (left.rows == 0) return;
    for_each_panel(slot + kValuePanels * kPanelBytes, 1,
                   ragged_tile(left.token, left.rows, left.head, first_block_row(problem_)),
                   16 * problem_.state_warps, [&](void* panel, ptx::Coordinates at) {
                     ptx::tma_store(panel, problem_.maps.output, at);
                   });
    ptx::tma_commit_stores();
  }

  DEVICE void await(ptx::Barrier& loaded) const {
    ptx::sync_warp();
    ptx::wait(loaded, parity_);
  }

  Header& shared_;
  const Problem& problem_;
  CopyTable::Barriers& loaded_;
  uint32_t parity_ = 0;
};

DEVICE void send_outputs(const Problem&, Tile&, const Step&, uint32_t) {}

}  // namespace kda
