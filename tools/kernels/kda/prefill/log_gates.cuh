// A step's gates, in its preparer's scratch area. They arrive as panels, and are replaced by the
// running sums of their logarithms' magnitudes. A lane takes a piece of four channels.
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
// Blocks of 16 channels are taken in groups. A set of groups has bit 4 * block of their first.
constexpr uint32_t kGroupBlocks = 2, kEveryGroup = 0x01010101 >> (32 - kKeyDim / 4);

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
    uint32_t bits[4];
    fetch_biases(bits, args.dt_bias, head, [](int i) { return 4 * own_piece() + i; });
    form = GateForm(args, fetch_a_log(args, head));
    for (int i = 0; i < 4; ++i) biases[i] = decode(bits[i], args.dt_bias.dtype);
  }
};

struct LogGates {
  Header& shared;
  uint32_t scratch;
  const HeadGates& head;

  // A sum times this is a logarithm in base 2.
  DEVICE float unit() const { return -head.form.unit; }

  // Through token `row`, for channels 2 * index and the next of a block. Four rows are read
  // together, from different banks.
  DEVICE ptx::Float2 pair(uint32_t row, uint32_t block, uint32_t index) const {
    const uint32_t own = row * 128 + (index * 8 ^ row % 4 * 32);
    return shared.at<ptx::Float2>(scratch + block / 2 * kPanelBytes + (own ^ block % 2 * 64));
  }

  // Returns the groups that have a steep channel. fp16 lacks the range for centring any.
  DEVICE uint32_t sum_up(const Problem& problem, int length, Matrices& matrices) const {
    Float4 total = {};
    Rows rows{shared, problem, scratch};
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
  static constexpr int kRows = 4;  // at a time
  using Numbers = float[4 * kRows];

  DEVICE static bool has_piece() { return lane_index() < kKeyDim / 4; }

  // The rows that are next. They arrive in TMA's swizzle, and leave in that of `pair`.
  struct Rows {
    Header& shared;
    const Problem& problem;
    uint32_t scratch;
    bool wide = problem.gate_columns > kKeyDim;
    uint32_t from = place(own_piece() * (8 << wide)), to = place(own_piece() * 16);
    int first = 0;

    DEVICE uint32_t place(uint32_t bytes) const {
      return scratch + bytes / 128 * kPanelBytes + bytes % 128;
    }

    template <class Number>
    DEVICE void read_as(Numbers& gates) const {
      using Stored = Piece<Number, 4 * sizeof(Number)>;
#pragma unroll
      for (uint32_t row = 0; row < kRows; ++row) {
        const Stored stored = shared.at<Stored>((from ^ row * 16) + row * 128);
        for (int i = 0; i < 4; ++i) gates[4 * row + i] = stored[i];
      }
    }

    DEVICE void read(Numbers& gates) const {
      if (wide) read_as<float>(gates);
      else if (problem.args.log_gate.dtype == DType::kFloat16) read_as<ptx::Fp16>(gates);
      else read_as<ptx::Bf16>(gates);
    }

    DEVICE void replace(const Numbers& sums) {
      ptx::sync_warp();  // Other lanes have read what this one overwrites.
#pragma unroll
      for (uint32_t row = 0; row < kRows; ++row) {
        const float* own = &sums[4 * row];
        if (!has_piece()) continue;
        shared.at<Float4>((to ^ row % 4 * 32) + row * 128) = {{own[0], own[1], own[2], own[3]}};
      }
      from = (from ^ kRows % 8 * 16) + kRows * 128;
      to += kRows * 128;
      first += kRows;
    }
  };

  // For any gates.
  DEVICE void add(Float4& sum, Rows& rows, int length) const {
    const float lowest = kClosed * ptx::reciprocal(head.form.unit);
#pragma unroll 1
    while (rows.first < kStep) {
      Numbers logs;
      rows.read(logs);
      head.form.to_logs(logs, head.biases);
#pragma unroll
      for (int i = 0; i < 4 * kRows; ++i) {
        const float sign = i / 4 < length - rows.first ? -1.0f : 0.0f;
        float& own = sum.of[i % 4];
        logs[i] = own = ptx::multiply_add(ptx::maximum_or_nan(logs[i], lowest), sign, own);
      }
      rows.replace(logs);
    }
  }

  // A sum of softplus terms is the logarithm of a product, which takes half the instructions. Only
  // the whole sum must keep its digits when it is small. Stops before the product grows too large.
  DEVICE void multiply(Float4& sum, Rows& rows) const {
    const float largest = ptx::exp2(ptx::minimum(4 * kClosed * ptx::reciprocal(unit()), -kSteep));
    Float4 product = {{1, 1, 1, 1}}, excess = {};
#pragma unroll 1
    do {
      Numbers terms;
      rows.read(terms);
      Float4 next = product, next_excess = excess;
      bool fits = true;
#pragma unroll
      for (int i = 0; i < 4 * kRows; ++i) {
        const float term = ptx::exp2(head.form.argument(terms[i], head.biases[i % 4]));
        float &own = next.of[i % 4], &own_excess = next_excess.of[i % 4];
        own_excess = ptx::multiply_add(term, own, own_excess);
        own = ptx::multiply_add(term, own, own);
        terms[i] = ptx::log2(own);
      }
      for (const float own : next.of) fits &= own <= largest;
      if (ptx::ballot(!fits)) break;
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
      const ptx::Float2 centre{ptx::floor(0.5f * x + 0.5f), ptx::floor(0.5f * y + 0.5f)};
      pair_in(centres.centre) = centre;
      pair_in(centres.rest) = {ptx::exp2(x - centre.x), ptx::exp2(y - centre.y)};
      reinterpret_cast<uint32_t*>(centres.scale)[first + 2 * i] =
          ptx::pack<ptx::Bf16>(ptx::exp2(centre.x), ptx::exp2(centre.y));
    }
  }
};

}  // namespace kda
