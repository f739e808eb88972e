// A step's gates, in its preparer's scratch area. They arrive as panels, and are replaced by the
// running sums of their logarithms in base 2. A lane takes a piece of four channels.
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

DEVICE uint32_t own_piece() { return ptx::opaque(lane_index()) % (kKeyDim / 4); }

// What a lane keeps of the head that it last worked on.
struct HeadGates {
  int head = -1;
  GateForm form;
  float biases[4] = {};

  DEVICE explicit HeadGates(const Args& args) : form(args, 0) {}

  DEVICE void follow(const Args& args, int next) {
    if (!args.raw_gates || next == head) return;
    head = next;
    form = GateForm(args, fetch_a_log(args, head));
#pragma unroll 1
    for (int i = 0; i < 4; ++i) {
      for (int j = 0; j < 3; ++j) biases[j] = biases[j + 1];
      biases[3] = decode(fetch_bias(args.dt_bias, head, 4 * own_piece() + i), args.dt_bias.dtype);
    }
  }
};

struct LogGates {
  Header& shared;
  uint32_t scratch;

  // Through token `row`, for channels 2 * index and the next of a block. Four rows are read
  // together, from different banks.
  DEVICE ptx::Float2 pair(uint32_t row, uint32_t block, uint32_t index) const {
    const uint32_t own = row * 128 + (index * 8 ^ row % 4 * 32);
    return shared.at<ptx::Float2>(scratch + block / 2 * kPanelBytes + (own ^ block % 2 * 64));
  }

  // Returns the blocks that have a steep channel. fp16 lacks the range for centring any.
  DEVICE uint32_t sum_up(const Problem& problem, int length, const HeadGates& head,
                         Matrices& matrices) const {
    const Float4 total = accumulate(problem, length, head);
    if (has_piece()) store_totals(matrices, total);
    if constexpr (!is_bf16(Element{})) return kEveryBlock;
    const float lowest = ptx::minimum(ptx::minimum(total.of[0], total.of[1]),
                                      ptx::minimum(total.of[2], total.of[3]));
    uint32_t lanes = ptx::ballot(lowest < kSteep);
    lanes |= lanes >> 2;
    return ptx::shuffle((lanes | lanes >> 1) & kEveryBlock, 0);
  }

 private:
  static constexpr int kRows = 4;  // at a time

  DEVICE static bool has_piece() { return lane_index() < kKeyDim / 4; }

  // `top` is the place in the first row, before TMA's swizzle of the others.
  template <class Number>
  DEVICE void read(float (&gates)[4 * kRows], uint32_t top) const {
    using Stored = Piece<Number, 4 * sizeof(Number)>;
#pragma unroll
    for (uint32_t row = 0; row < kRows; ++row) {
      const Stored stored = shared.at<Stored>((top ^ row * 16) + row * 128);
      for (int i = 0; i < 4; ++i) gates[4 * row + i] = stored[i];
    }
  }

  DEVICE Float4 accumulate(const Problem& problem, int length, const HeadGates& head) const {
    const bool wide = problem.gate_columns > kKeyDim;
    auto place = [&](uint32_t bytes) { return scratch + bytes / 128 * kPanelBytes + bytes % 128; };
    uint32_t from = place(own_piece() * (8 << wide)), to = place(own_piece() * 16);
    const float lowest = kClosed * ptx::reciprocal(head.form.unit);
    Float4 sum = {};
#pragma unroll 1
    for (int first = 0; first < kStep; first += kRows) {
      float logs[4 * kRows];
      if (wide) read<float>(logs, from);
      else if (problem.args.log_gate.dtype == DType::kFloat16) read<ptx::Fp16>(logs, from);
      else read<ptx::Bf16>(logs, from);
      head.form.to_logs(logs, head.biases);
      ptx::sync_warp();  // Other lanes will now overwrite what this one has read.
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const float unit = row < length - first ? head.form.unit : 0.0f;
        for (int i = 0; i < 4; ++i) {
          const float log = ptx::maximum_or_nan(logs[4 * row + i], lowest);
          sum.of[i] = ptx::multiply_add(log, unit, sum.of[i]);
        }
        if (has_piece()) shared.at<Float4>((to ^ row * 32) + row * 128) = sum;
      }
      from = (from ^ 64) + kRows * 128;
      to += kRows * 128;
    }
    return sum;
  }

  // All in the order of a ColumnVector.
  DEVICE static void store_totals(Matrices& matrices, const Float4& total) {
    const uint32_t piece = own_piece(), first = piece / 4 * 8 + piece % 2 * 4 + piece / 2 % 2;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      auto pair_in = [&](void* vector) -> ptx::Float2& {
        return static_cast<ptx::Float2*>(vector)[first + 2 * i];
      };
      const float x = total.of[2 * i], y = total.of[2 * i + 1];
      pair_in(matrices.decay) = {ptx::exp2(x), ptx::exp2(y)};
      if constexpr (!is_bf16(Element{})) continue;
      Centres& centres = matrices.centres;
      const ptx::Float2 centre{ptx::floor(0.5f * x + 0.5f), ptx::floor(0.5f * y + 0.5f)};
      pair_in(centres.centre) = centre;
      pair_in(centres.rest) = {ptx::exp2(x - centre.x), ptx::exp2(y - centre.y)};
      reinterpret_cast<uint32_t*>(centres.scale)[first + 2 * i] =
          ptx::pack<ptx::Bf16>(ptx::exp2(centre.x), ptx::exp2(centre.y));
    }
  }
};

}  // namespace kda
