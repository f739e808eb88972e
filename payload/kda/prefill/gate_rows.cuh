// Generated from tools/kernels/kda/prefill/gate_rows.cuh. Do not edit.
// Walks a step's gates in its preparer's scratch area, and replaces them by fp32 numbers. A lane
// takes a piece of four channels.
#pragma once

#include "common/piece.cuh"
#include "kda/prefill/shared.cuh"

namespace kda {

DEVICE uint32_t own_piece() { return ptx::opaque(lane_index()) % (kKeyDim / 4); }
DEVICE bool has_piece() { return lane_index() < kKeyDim / 4; }

// The place of a byte of a row's numbers. Four rows are read together, from different banks.
DEVICE uint32_t number_offset(uint32_t row, uint32_t panel, uint32_t byte) {
  return panel * kPanelBytes + row * 128 + (byte ^ row % 4 * 32);
}

constexpr int kGateRows = 4;  // at a time
using GateNumbers = float[4 * kGateRows];

// The gates arrive as panels, in TMA's swizzle.
class GateRows {
 public:
  DEVICE GateRows(Header& shared, const Problem& problem, uint32_t scratch)
      : shared_(shared),
        problem_(problem),
        from_(scratch + place(8 << is_wide())),
        to_(scratch + place(16)) {}

  DEVICE void read(GateNumbers& gates) const {
    if (is_wide()) read_as<float>(gates);
    else if (problem_.args.log_gate.dtype == DType::kFloat16) read_as<ptx::Fp16>(gates);
    else read_as<ptx::Bf16>(gates);
  }

  // Then moves on to the next rows.
  DEVICE void replace(const GateNumbers& numbers) {
    ptx::sync_warp();  // Other lanes have read what this one overwrites.
#pragma unroll
    for (uint32_t row = 0; row < kGateRows; ++row) {
      const float* own = &numbers[4 * row];
      if (!has_piece()) continue;
      shared_.at<Float4>((to_ ^ row * 32) + row * 128) = {{own[0], own[1], own[2], own[3]}};
    }
    from_ = (from_ ^ kGateRows * 16) + kGateRows * 128;
    to_ += kGateRows * 128;
    first += kGateRows;
  }

  int first = 0;  // of the rows that are next

 private:
  DEVICE bool is_wide() const { return problem_.gate_columns > kKeyDim; }

  DEVICE static uint32_t place(uint32_t piece_bytes) {
    const uint32_t byte = own_piece() * piece_bytes;
    return number_offset(0, byte / 128, byte % 128);
  }

  template <class Number>
  DEVICE void read_as(GateNumbers& gates) const {
    using Stored = Piece<Number, 4 * sizeof(Number)>;
#pragma unroll
    for (uint32_t row = 0; row < kGateRows; ++row) {
      const Stored stored = shared_.at<Stored>((from_ ^ row * 16) + row * 128);
      for (int i = 0; i < 4; ++i) gates[4 * row + i] = stored[i];
    }
  }

  Header& shared_;
  const Problem& problem_;
  uint32_t from_, to_;
};

}  // namespace kda
