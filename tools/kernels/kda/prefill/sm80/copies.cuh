// A preparer loads its step by cp.async, and each state warp stores its own outputs. Rows past the
// last token load as zeros.
#pragma once

#include "kda/prefill/shared.cuh"

namespace kda {

class Copies {
 public:
  DEVICE Copies(Header& shared, const Problem& problem, uint32_t)
      : shared_(shared), problem_(problem) {}

  DEVICE static void init(Header&, const Problem&, int) {}

  DEVICE void start_gates(const Step& step, uint32_t scratch) const {
    const int length = problem_.args.log_gate.present ? step.length : 0;
    const portable::Rows rows{problem_.gate_rows, step.token, step.head, length};
#pragma unroll 1
    for (int first = 0; first < problem_.gate_columns / 8; first += 16) {
      start(scratch, 1, rows, lesser(problem_.gate_columns / 8, 16), first, first);
    }
    ptx::commit_copies();
  }

  // q, k and the erase gate go where their decayed forms will replace them.
  template <Job kJob>
  DEVICE void start_keys(const Step& step, uint32_t, uint32_t slot) const {
    const Args& args = problem_.args;
    auto load = [&](Panel first, const Tensor<3>& tensor, int head, int length) {
      start(slot + first * kPanelBytes, kNextKeyPanel, {tensor, step.token, head, length},
            kKeyDim / 8);
    };
    load(kQueryPanels, args.q, step.q_head, step.query_rows<kJob>());
    load(kKeysPanels, args.k, step.k_head, step.length);
    if (args.erase_gate.present) load(kEraserPanels, args.erase_gate, step.head, step.length);
    ptx::commit_copies();
  }

  DEVICE void start_values(const Step& step, uint32_t slot) const {
    const Args& args = problem_.args;
    const uint32_t count = 2 * problem_.state_warps, first = first_block_row(problem_) / 8;
#pragma unroll 1
    for (int gate = 0; gate <= args.write_gate.present; ++gate) {
      const portable::Rows rows{gate ? args.write_gate : args.v, step.token,
                                gate ? step.head : step.v_head, step.rows_for(Step::kReadsValues)};
      start(slot + kValuePanels * kPanelBytes, 1, rows, count, first, gate * count);
    }
    ptx::commit_copies();
  }

  // Each of these comes when one later copy has been started, or none.
  DEVICE void await_gates() const { await<1>(); }
  DEVICE void await_keys() const { await<1>(); }
  DEVICE void finish_step() const { ptx::wait_copies<0>(); }

  DEVICE void drain(uint32_t, uint32_t, uint32_t) const {}

 private:
  template <int kLater>
  DEVICE static void await() {
    ptx::wait_copies<kLater>();
    ptx::sync_warp();
  }

  // Copies `count` pieces of each row, from piece `from` of the head to piece `to` of the panels.
  DEVICE void start(uint32_t panels, uint32_t apart, const portable::Rows& rows, uint32_t count,
                    uint32_t from = 0, uint32_t to = 0) const {
    const uint32_t lane = ptx::opaque(lane_index()), top = lane / 8;
    const uint16_t* source = rows.piece(top, from + lane % 8);
    to += lane % 8;
    panels += ptx::shared_address(&shared_) + to / 8 * kPanelBytes;
#pragma unroll
    for (uint32_t down = 0; down < kStep; down += 4, source += rows.down(4)) {
      const uint32_t place = panels + portable::piece_offset(top + down, to % 8);
#pragma unroll
      for (uint32_t panel = 0; panel < 2; ++panel) {
        if (8 * panel + lane % 8 >= count) continue;
        ptx::copy_async(place + panel * apart * kPanelBytes, source + 64 * panel,
                        static_cast<int>(top + down) < rows.length);
      }
    }
  }

  Header& shared_;
  const Problem& problem_;
};

// From the warp's own columns of v, where it has just left them.
DEVICE void send_outputs(const Problem& problem, Tile& slot, const Step& step, uint32_t warp) {
  ptx::sync_warp();
  const portable::Strip strip{slot, warp % 4, first_block_row(problem) + 16 * ptx::opaque(warp)};
  const portable::Piece piece = strip.own_piece(kValuePanels + warp / 4);
  const portable::Rows rows{problem.args.output, step.token, step.head, step.length};
  auto* const target = reinterpret_cast<portable::Piece*>(strip.first_piece(rows));
  if (strip.top() < step.rows_for(Step::kOutputs)) *target = piece;
}

}  // namespace kda
