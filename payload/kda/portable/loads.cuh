// Generated from tools/kernels/kda/portable/loads.cuh. Do not edit.
// A preparer brings one step's inputs into shared memory. Rows past the last token load as zeros.
#pragma once

#include "delta/gate_math.cuh"
#include "kda/portable/shared.cuh"

namespace kda {

// Starts to copy `count` pieces of each row, from piece `from` of the head to piece `to` of panels.
DEVICE void start_panels(uint32_t panels, const portable::Rows& rows, uint32_t count,
                         uint32_t from = 0, uint32_t to = 0) {
  const uint32_t lane = ptx::opaque(lane_index()), top = lane / 8;
  const uint16_t* source = rows.piece(top, from + lane % 8);
  to += lane % 8;
#pragma unroll
  for (uint32_t down = 0; down < kStep; down += 4, source += rows.down(4)) {
    const uint32_t place =
        panels + to / 8 * kPanelBytes + portable::piece_offset(top + down, to % 8);
#pragma unroll
    for (uint32_t panel = 0; panel < 2; ++panel) {
      if (8 * panel + lane % 8 >= count) continue;
      ptx::copy_async(place + panel * kPanelBytes, source + 64 * panel,
                      static_cast<int>(top + down) < rows.length);
    }
  }
}

// A step's log gates in fp32, in the preparer's scratch area.
struct LogGates {
  Header& shared;
  uint32_t scratch;

  // Channels 4 * piece and the next three. Rows two apart are read together, from other banks.
  DEVICE Float4& at(uint32_t row, uint32_t piece) const {
    return shared.at<Float4>(scratch + row * kKeyDim * 4 + (piece ^ (row & 2) * 2) * 16);
  }

  // An absent gate loads as zeros.
  DEVICE void start_loading(const Args& args, const Step& step) const {
    if (is_narrow(args)) start_loading<2>(args, step);
    else start_loading<4>(args, step);
  }

  // Each lane converts what it has copied itself.
  DEVICE void widen(const Args& args) const {
    if (!is_narrow(args)) return;
    constexpr uint32_t kPieces = kKeyDim / 8;
    const uint32_t lane = ptx::opaque(lane_index()), piece = lane % kPieces * 2;
#pragma unroll 2
    for (uint32_t down = 0; down < kStep; down += 32 / kPieces) {
      const uint32_t row = down + lane / kPieces;
      const Float4 stored = at(row, piece);
      Float4 wide[2];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32_t bits = ptx::to_bits(stored.of[i]);
        const ptx::Float2 pair = args.log_gate.dtype == DType::kFloat16
                                     ? ptx::unpack<ptx::Fp16>(bits)
                                     : ptx::unpack<ptx::Bf16>(bits);
        wide[i / 2].of[i % 2 * 2] = pair.x;
        wide[i / 2].of[i % 2 * 2 + 1] = pair.y;
      }
      at(row, piece) = wide[0];
      at(row, piece + 1) = wide[1];
    }
  }

  // The whole step's decay comes from the sum of the logs. As a product of 16 rounded gates its
  // error would add up, over the thousands of steps that a slow channel remembers.
  DEVICE void store_decay(Matrices& matrices) const {
    const uint32_t piece = ptx::opaque(lane_index());
    if (piece >= kKeyDim / 4) return;
    Float4 sum = {};
#pragma unroll 4
    for (int row = 0; row < kStep; ++row) {
      const Float4 gates = at(row, piece);
      for (int i = 0; i < 4; ++i) sum.of[i] += gates.of[i];
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      matrices.decay[piece / 16].pair(piece % 16 * 2 + i) = {gate(sum.of[2 * i]),
                                                             gate(sum.of[2 * i + 1])};
    }
  }

  DEVICE static float gate(float log) { return ptx::exp2(log * kLog2E); }

 private:
  DEVICE static bool is_narrow(const Args& args) { return args.log_gate.dtype != DType::kFloat32; }

  template <uint32_t kBytes>
  DEVICE void start_loading(const Args& args, const Step& step) const {
    constexpr uint32_t kPieces = kKeyDim * kBytes / 16, kRows = 32 / kPieces;
    const Tensor<3>& gates = args.log_gate;
    const uint32_t lane = ptx::opaque(lane_index()), top = lane / kPieces, piece = lane % kPieces;
    const int length = gates.present ? step.length : 0;
    const char* source = static_cast<const char*>(gates.present ? gates.data : args.q.data);
    source += ((step.token + top) * gates.stride[0] + step.head * gates.stride[1]) * kBytes;
#pragma unroll 4
    for (uint32_t down = 0; down < kStep; down += kRows) {
      ptx::copy_async(ptx::shared_address(&at(top + down, piece * (4 / kBytes))),
                      source + 16 * piece, static_cast<int>(top + down) < length);
      source += kRows * kBytes * gates.stride[0];
    }
  }
};

// q, k and the erase gate go where their decayed forms will replace them.
DEVICE void start_loading(const Tile& slot, const Problem& problem, const Step& step) {
  const Args& args = problem.args;
  auto panels = [&](int first) { return ptx::shared_address(&slot) + first * kPanelBytes; };
  auto rows = [&](const Tensor<3>& tensor, int head) {
    return portable::Rows{tensor, step.token, head, step.length};
  };
  start_panels(panels(kQueryPanels), rows(args.q, step.q_head), kKeyDim / 8);
  start_panels(panels(kKeysPanels), rows(args.k, step.k_head), kKeyDim / 8);
  if (args.erase_gate.present) {
    start_panels(panels(kEraserPanels), rows(args.erase_gate, step.head), kKeyDim / 8);
  }
  ptx::commit_copies();

  const uint32_t count = 2 * problem.state_warps, first = first_block_row(problem) / 8;
#pragma unroll 1
  for (int gate = 0; gate <= args.write_gate.present; ++gate) {
    const int head = gate ? step.head : step.v_head;
    start_panels(panels(kValuePanels), rows(gate ? args.write_gate : args.v, head), count, first,
                 gate * count);
  }
  ptx::commit_copies();
}

}  // namespace kda
