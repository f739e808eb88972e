// Generated from tools/kernels/kda/prefill/log_gates.cuh. Do not edit.
// A step's gates become running sums of their logarithms' magnitudes, in the scratch area.
#pragma once

#include "kda/gates.cuh"
#include "kda/prefill/gate_rows.cuh"

namespace kda {

// A gate this closed gives a factor of exactly 0. With none lower, the sums stay finite, and a
// difference of two errs by at most 2^-13.
constexpr float kClosed = -128;
// A channel that decays by more in one step is steep.
constexpr float kSteep = -126;
// Blocks of 16 channels are taken in groups. A set of groups has bit 4 * block of their first.
constexpr uint32_t kGroupBlocks = 2, kEveryGroup = 0x01010101 >> (32 - kKeyDim / 4);

// What a lane keeps of the head that it last worked on.
struct HeadGates {
  int head = -1;
  GateForm form;
  float biases[4] = {};

  DEVICE explicit HeadGates(const Args& args) : form(args, 0) {}

  DEVICE void follow(const Args& args, int next) {
    if (!args.raw_gates || next == head) return;
    head = next;
    uint32_t bits[4];
    fetch_biases(bits, args.dt_bias, head, [](int i) { return 4 * own_piece() + i; });
    form.take_head(args, fetch_a_log(args, head));
    for (int i = 0; i < 4; ++i) biases[i] = decode(bits[i], args.dt_bias.dtype);
  }
};

struct LogGates {
  Header& shared;
  uint32_t scratch;
  const HeadGates& head;

  // A sum times this is a logarithm in base 2.
  DEVICE float unit() const { return -head.form.unit; }

  // Through token `row`, for channels 2 * index and the next of a block.
  DEVICE ptx::Float2 pair(uint32_t row, uint32_t block, uint32_t index) const {
    return shared.at<ptx::Float2>(scratch +
                                  (number_offset(row, block / 2, index * 8) ^ block % 2 * 64));
  }

  // Returns the groups that have a steep channel. fp16 lacks the range for centring any.
  DEVICE uint32_t sum_up(const Problem& problem, int length, Matrices& matrices) const {
    Float4 total = {};
    GateRows rows(shared, problem, scratch);
    if (head.form.is_softplus() && length == kStep) multiply(total, rows);
    add(total, rows, length);
    for (float& sum : total.of) sum *= unit();
    if (has_piece()) store_totals(matrices, total);
    if constexpr (!is_bf16(Element{})) return kEveryGroup;
    const float lowest = ptx::minimum(ptx::minimum(total.of[0], total.of[1]),
                                      ptx::minimum(total.of[2], total.of[3]));
    uint32_t lanes = ptx::ballot(lowest < kSteep);
    lanes |= lanes >> 4;
    lanes |= lanes >> 2;
    return ptx::shuffle((lanes | lanes >> 1) & kEveryGroup, 0);
  }

 private:
  // For any gates.
  DEVICE void add(Float4& sum, GateRows& rows, int length) const {
    const float lowest = kClosed * ptx::reciprocal(head.form.unit);
#pragma unroll 1
    while (rows.first < kStep) {
      GateNumbers logs;
      rows.read(logs);
      head.form.to_logs(logs, head.biases);
#pragma unroll
      for (int i = 0; i < 4 * kGateRows; ++i) {
        const float sign = i / 4 < length - rows.first ? -1.0f : 0.0f;
        float& own = sum.of[i % 4];
        logs[i] = own = ptx::multiply_add(ptx::maximum_or_nan(logs[i], lowest), sign, own);
      }
      rows.replace(logs);
    }
  }

  // A sum of softplus terms is the logarithm of a product, which takes half the instructions. Only
  // the whole sum must keep its digits when it is small. Stops before the product grows too large.
  DEVICE void multiply(Float4& sum, GateRows& rows) const {
    const float largest = ptx::minimum(4 * kClosed * ptx::reciprocal(unit()), -kSteep);
    Float4 product = {{1, 1, 1, 1}}, excess = {};
#pragma unroll 1
    do {
      GateNumbers terms;
      rows.read(terms);
      Float4 next = product, next_excess = excess;
#pragma unroll
      for (int i = 0; i < 4 * kGateRows; ++i) {
        const float term = ptx::exp2(head.form.argument(terms[i], head.biases[i % 4]));
        float &own = next.of[i % 4], &own_excess = next_excess.of[i % 4];
        own_excess = ptx::multiply_add(term, own, own_excess);
        own = ptx::multiply_add(term, own, own);
        terms[i] = ptx::log2(own);
      }
      float most = 0;
      for (int i = 0; i < 4; ++i) most = ptx::maximum_or_nan(most, terms[4 * kGateRows - 4 + i]);
      if (ptx::ballot(!(most <= largest))) break;
      product = next, excess = next_excess;
      rows.replace(terms);
    } while (rows.first < kStep);
    for (int i = 0; i < 4; ++i) sum.of[i] = delta::log2_near_one(product.of[i], excess.of[i]);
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
      // This sum rounds to a whole number, and its last byte is the exponent of that power of two.
      constexpr float kWhole = 0x1.8p23f + 127;
      const ptx::Float2 biased{0.5f * x + kWhole, 0.5f * y + kWhole};
      const ptx::Float2 centre{biased.x - kWhole, biased.y - kWhole};
      pair_in(centres.centre) = centre;
      pair_in(centres.rest) = {ptx::exp2(x - centre.x), ptx::exp2(y - centre.y)};
      reinterpret_cast<uint32_t*>(centres.scale)[first + 2 * i] =
          (ptx::to_bits(biased.x) & 0xff) << 7 | ptx::to_bits(biased.y) << 23;
    }
  }
};

}  // namespace kda
