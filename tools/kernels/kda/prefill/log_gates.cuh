// A step's gates, in its preparer's scratch area. They arrive as panels, and are replaced by the
// running sums of their logarithms in base 2. A lane takes four channels.
#pragma once

#include "common/piece.cuh"
#include "kda/gates.cuh"
#include "kda/prefill/shared.cuh"

namespace kda {

// A gate this closed gives a factor of exactly 0. With none lower, the sums stay finite, and a
// difference of two errs by at most 2^-13.
constexpr float kClosed = -128;
// A channel that decays by more in one step is steep.
constexpr float kSteep = -126;
constexpr uint32_t kEveryBlock = 0x11111111 >> (32 - kKeyDim / 4);  // bit 4 * block

struct LogGates {
  Header& shared;
  uint32_t scratch;

  // Through token `row`, for channels 4 * piece and the next three. Rows two apart are read
  // together, from other banks.
  DEVICE Float4& at(uint32_t row, uint32_t piece) const {
    return shared.at<Float4>(scratch + piece / 8 * kPanelBytes + row * 128 +
                             (piece % 8 ^ (row & 2) * 2) * 16);
  }

  struct Head {
    uint32_t a_log, biases[4];
  };

  DEVICE static Head fetch_head(const Args& args, const Step& step) {
    Head head{fetch_a_log(args, step.head)};
    if (!args.dt_bias.present) return head;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      head.biases[i] = fetch_bias(args.dt_bias, step.head, 4 * own_piece() + i);
    }
    return head;
  }

  // Returns the blocks of 16 channels that have a steep one. fp16 lacks the range for centring.
  DEVICE uint32_t sum_up(const Problem& problem, const Step& step, const Head& head,
                         Matrices& matrices) const {
    const Float4 total = accumulate(problem, step, head);
    const uint32_t piece = own_piece();
    if (has_piece()) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        matrices.decay[piece / 16].pair(piece % 16 * 2 + i) = {ptx::exp2(total.of[2 * i]),
                                                               ptx::exp2(total.of[2 * i + 1])};
      }
      if constexpr (is_bf16(Element{})) store_centres(matrices.centres, piece, total);
    }
    if constexpr (!is_bf16(Element{})) return kEveryBlock;
    bool steep = false;
    for (const float log : total.of) steep |= log < kSteep;
    uint32_t lanes = ptx::ballot(steep);
    lanes |= lanes >> 2;
    return (lanes | lanes >> 1) & kEveryBlock;
  }

 private:
  static constexpr int kRows = 8;  // at a time

  DEVICE static uint32_t own_piece() { return ptx::opaque(lane_index()) % (kKeyDim / 4); }
  DEVICE static bool has_piece() { return lane_index() < kKeyDim / 4; }

  template <class Number>
  DEVICE void read(float (&gates)[4 * kRows], uint32_t first) const {
    using Stored = Piece<Number, 4 * sizeof(Number)>;
    const uint32_t column = own_piece() * sizeof(Stored);
    const uint32_t top = scratch + column / 128 * kPanelBytes + first * 128 + column % 128;
#pragma unroll
    for (uint32_t row = 0; row < kRows; ++row) {
      const Stored stored = shared.at<Stored>((top ^ row * 16) + row * 128);
      for (int i = 0; i < 4; ++i) gates[4 * row + i] = stored[i];
    }
  }

  DEVICE Float4 accumulate(const Problem& problem, const Step& step, const Head& head) const {
    const Args& args = problem.args;
    const GateForm form(args, head.a_log);
    const float lowest = kClosed * ptx::reciprocal(form.unit);
    float biases[4];
    for (int i = 0; i < 4; ++i) biases[i] = decode(head.biases[i], args.dt_bias.dtype);
    Float4 sum = {};
#pragma unroll 1
    for (int first = 0; first < kStep; first += kRows) {
      float logs[4 * kRows];
      if (problem.gate_columns > kKeyDim) read<float>(logs, first);
      else if (args.log_gate.dtype == DType::kFloat16) read<ptx::Fp16>(logs, first);
      else read<ptx::Bf16>(logs, first);
      form.to_logs(logs, biases);
      ptx::sync_warp();  // Other lanes will now overwrite what this one has read.
      const uint32_t piece = own_piece();
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const float unit = row < step.length - first ? form.unit : 0.0f;
        for (int i = 0; i < 4; ++i) {
          const float log = ptx::maximum_or_nan(logs[4 * row + i], lowest);
          sum.of[i] = ptx::multiply_add(log, unit, sum.of[i]);
        }
        if (has_piece()) (&at(row, piece))[first * 8] = sum;
      }
    }
    return sum;
  }

  DEVICE static void store_centres(Centres& centres, uint32_t piece, const Float4& total) {
    Float4 centre, rest, scale;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      centre.of[i] = ptx::floor(0.5f * total.of[i] + 0.5f);
      rest.of[i] = ptx::exp2(total.of[i] - centre.of[i]);
      scale.of[i] = ptx::exp2(centre.of[i]);
    }
    centres.centre[piece] = centre;
    centres.rest[piece] = rest;
    centres.scale[piece] = {{ptx::pack<ptx::Bf16>(scale.of[0], scale.of[1]),
                             ptx::pack<ptx::Bf16>(scale.of[2], scale.of[3])}};
  }
};

}  // namespace kda
