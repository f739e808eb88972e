// Generated from tools/kernels/kda/portable/loads.cuh. Do not edit.
// A preparer brings one step's inputs into shared memory. Rows past the last token load as zeros.
#pragma once

#include "common/piece.cuh"
#include "kda/gates.cuh"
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

  // What a lane needs to finish its eight channels.
  struct Head {
    uint32_t a_log, biases[8];
  };

  DEVICE static Head fetch_head(const Args& args, const Step& step) {
    Head head{};
    if (!args.raw_gates) return head;
    head.a_log = load_float_bits(args.a_log, step.head);
#pragma unroll
    for (int i = 0; i < 8; ++i)
      head.biases[i] = fetch_bias(args.dt_bias, step.head, 4 * own_piece() + i);
    return head;
  }

  // Leaves logarithms in fp32, whatever was loaded.
  DEVICE void finish(const Args& args, const Step& step, const Head& head) const {
    if (!is_narrow(args) && !args.raw_gates) return;
    const RawGates raw(decode(head.a_log, args.a_log.dtype), args.lower_bound);
    float biases[8];
    for (int i = 0; i < 8; ++i) biases[i] = decode(head.biases[i], args.dt_bias.dtype);
    const uint32_t piece = own_piece();
    constexpr uint32_t kRows = 32 / (kKeyDim / 8);
#pragma unroll 1
    for (int row = ptx::opaque(lane_index()) / (kKeyDim / 8); row < kStep; row += kRows) {
      Float4 fours[2] = {at(row, piece)};
      if (is_narrow(args)) widen(fours, args.log_gate.dtype);
      else fours[1] = at(row, piece + 1);
      float gates[8];
      for (int i = 0; i < 8; ++i) gates[i] = fours[i / 4].of[i % 4];
      if (args.raw_gates) {
        for (int i = 0; i < 8; ++i) gates[i] += biases[i];
        raw.to_logs(gates);
        for (float& gate : gates) gate = row < step.length ? gate : 0.0f;
      }
      at(row, piece) = {{gates[0], gates[1], gates[2], gates[3]}};
      at(row, piece + 1) = {{gates[4], gates[5], gates[6], gates[7]}};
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
  DEVICE static uint32_t own_piece() { return ptx::opaque(lane_index()) % (kKeyDim / 8) * 2; }

  // From eight numbers of 16 bits in the first four.
  DEVICE static void widen(Float4 (&fours)[2], DType dtype) {
    const Float4 stored = fours[0];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t bits = ptx::to_bits(stored.of[i]);
      const ptx::Float2 pair =
          dtype == DType::kFloat16 ? ptx::unpack<ptx::Fp16>(bits) : ptx::unpack<ptx::Bf16>(bits);
      fours[i / 2].of[i % 2 * 2] = pair.x;
      fours[i / 2].of[i % 2 * 2 + 1] = pair.y;
    }
  }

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

// For GDN-2's logits.
DEVICE void squash_erase_gates(Tile& slot) {
  auto* pieces = reinterpret_cast<Piece<Element>*>(&slot) + kEraserPanels * kPanelBytes / 16;
#pragma unroll 1
  for (uint32_t i = ptx::opaque(lane_index()); i < kKeyPanels * kPanelBytes / 16; i += 32) {
    const Piece<Element> logits = ptx::shared_element(pieces, i);
    ptx::shared_element(pieces, i) = Piece<Element>::of([&](int j) { return sigmoid(logits[j]); });
  }
}

// A summary needs no q, and M has zeros for v. q, k and the erase gate go where their decayed forms
// will replace them.
DEVICE void start_loading(const Tile& slot, const Problem& problem, const Step& step) {
  const Args& args = problem.args;
  auto panels = [&](int first) { return ptx::shared_address(&slot) + first * kPanelBytes; };
  auto rows = [&](const Tensor<3>& tensor, int head, bool needed = true) {
    return portable::Rows{tensor, step.token, head, needed ? step.length : 0};
  };
  start_panels(panels(kQueryPanels), rows(args.q, step.q_head, step.duties & Step::kOutputs),
               kKeyDim / 8);
  start_panels(panels(kKeysPanels), rows(args.k, step.k_head), kKeyDim / 8);
  if (args.erase_gate.present) {
    start_panels(panels(kEraserPanels), rows(args.erase_gate, step.head), kKeyDim / 8);
  }
  ptx::commit_copies();

  const uint32_t count = 2 * problem.state_warps, first = first_block_row(problem) / 8;
#pragma unroll 1
  for (int gate = 0; gate <= args.write_gate.present; ++gate) {
    const int head = gate ? step.head : step.v_head;
    start_panels(panels(kValuePanels),
                 rows(gate ? args.write_gate : args.v, head, step.duties & Step::kReadsValues),
                 count, first, gate * count);
  }
  ptx::commit_copies();
}

}  // namespace kda
