// Generated from tools/kernels/kda/prefill/operands.cuh. Do not edit.
// A preparer's view of a step's keys, queries and erase gates.
//
// Token i sees token j < i through the product of the gates j + 1 to i, which differs by channel.
// To be a matrix product, that must be split into a factor for i and one for j. centring.cuh and
// halving.cuh are two ways to do so. Each takes groups of 32 channels, replaces their b, q and k in
// the slot by E, Q and K, and adds their part of the Gram products.
#pragma once

#include "kda/prefill/log_gates.cuh"

namespace kda {

// A lane's part of a block, as in a Fragment: of each half of the step it has token lane / 4, and
// of each eight channels 2 * (lane % 4) and the next.
using Patch = float[2][4];

// An 8 x 8 quarter of two products with the keys: two entries for the erasers, two for the queries.
using GramQuarter = float[4];

struct Grams {
  GramQuarter diagonal[2], corner;  // Only what lies below the diagonal counts.
  float undecayed[2];               // this lane's part of q k, for its two tokens
};

// Half of a step, rounded.
struct HalfStep {
  Fragment readers;  // erasers above, queries below
  uint32_t keys[2];

  DEVICE HalfStep(const float (&e)[4], const float (&q)[4], const float (&k)[4])
      : readers{pack(e), pack(q), pack(e + 2), pack(q + 2)}, keys{pack(k), pack(k + 2)} {}

  DEVICE static uint32_t pack(const float* two) { return ptx::pack<Element>(two[0], two[1]); }

  DEVICE void read(GramQuarter& sums, const HalfStep& earlier) const {
    ptx::mma<Element>(sums, readers, earlier.keys[0], earlier.keys[1]);
  }
};

// Calls visit(its first block) for each group that has its bit.
template <class Visit>
DEVICE void for_each_group(uint32_t groups, Visit visit) {
#pragma unroll 1
  for (uint32_t block = 0; block < kKeyBlocks; block += kGroupBlocks) {
    if (groups >> 4 * block & 1) visit(block);
  }
}

struct Operands {
  const Args& args;
  Tile& slot;
  const LogGates& gates;
  const uint32_t lane = ptx::opaque(lane_index());
  float q_factors[2] = {1, 1}, k_factors[2] = {1, 1};

  DEVICE void load(Patch& patch, Panel panels, uint32_t block) const {
    Fragment stored;
    load_fragment(stored, slot, panel_of(panels, block), block % 4);
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      const ptx::Float2 pair = ptx::unpack<Element>(stored[quarter]);
      patch[quarter % 2][quarter / 2 * 2] = pair.x;
      patch[quarter % 2][quarter / 2 * 2 + 1] = pair.y;
    }
  }

  // With no decay yet.
  DEVICE void load(Patch& e, Patch& q, Patch& k, Grams& grams, uint32_t block, bool erases,
                   bool normalises) const {
    load(q, kQueryPanels, block);
    load(k, kKeysPanels, block);
    if (normalises) {
      for (int i = 0; i < 8; ++i) q[i / 4][i % 4] *= q_factors[i / 4];
      for (int i = 0; i < 8; ++i) k[i / 4][i % 4] *= k_factors[i / 4];
    } else {
      for (int i = 0; i < 8; ++i) grams.undecayed[i / 4] += q[i / 4][i % 4] * k[i / 4][i % 4];
    }
    if (erases) load(e, kEraserPanels, block);
    for (int i = 0; i < 8; ++i)
      e[i / 4][i % 4] = k[i / 4][i % 4] * (erases ? e[i / 4][i % 4] : 1.0f);
  }

  DEVICE void store(const Fragment& rounded, Panel panels, uint32_t block) const {
    store_fragment(rounded, slot, panel_of(panels, block), block % 4);
  }

  DEVICE void store(const Patch& x, Panel panels, uint32_t block) const {
    const auto pack = HalfStep::pack;
    store({pack(x[0]), pack(x[1]), pack(x[0] + 2), pack(x[1] + 2)}, panels, block);
  }

  // The summed logarithms through the lane's tokens, or through those before them.
  template <bool kBefore = false>
  DEVICE void load_logs(Patch& logs, uint32_t block) const {
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      const int half = quarter % 2, side = quarter / 2, row = 8 * half + lane / 4 - kBefore;
      ptx::Float2 pair{};
      if (!kBefore || row >= 0) pair = gates.pair(row, block, 4 * side + lane % 4);
      logs[half][2 * side] = pair.x;
      logs[half][2 * side + 1] = pair.y;
    }
  }

  // From the diagonals of K K^T, Q K^T and Q Q^T. It also takes the undecayed products.
  DEVICE void normalise(Grams& grams) {
    // As the left operand half a step has its keys above its queries, and as the right, before.
    const uint32_t keys = ptx::shared_address(&slot) + kKeysPanels * kPanelBytes;
    auto address = [&](uint32_t side, uint32_t query) {
      return keys - query * kPanelBytes + portable::piece_offset(lane % 8, side);
    };
    const uint32_t left = address(lane / 16, lane / 8 % 2),
                   right = address(lane / 8 % 2, lane / 16);
    GramQuarter with_keys[2] = {}, with_queries[2] = {};
#pragma unroll
    for (uint32_t i = 0; i < 2 * kKeyBlocks; ++i) {
      const uint32_t half = i % 2, block = i / 2;
      const uint32_t down = block / 4 * kNextKeyPanel * kPanelBytes + half * 8 * 128;
      Fragment a, b;
      ptx::load_matrices<false>(a, (left ^ block % 4 * 32) + down);
      ptx::load_matrices<false>(b, (right ^ block % 4 * 32) + down);
      ptx::mma<Element>(with_keys[half], a, b[0], b[1]);
      ptx::mma<Element>(with_queries[half], a, b[2], b[3]);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      k_factors[half] = delta::reciprocal_norm(from_diagonal(diagonal_entry(with_keys[half])));
      q_factors[half] =
          delta::reciprocal_norm(from_diagonal(diagonal_entry(with_queries[half] + 2)));
      const float own = diagonal_entry(with_keys[half] + 2) * k_factors[half] * q_factors[half];
      grams.undecayed[half] = lane / 8 == lane % 4 ? own : 0.0f;
    }
  }

  // For GDN-2's logits.
  DEVICE void squash_erase_gates() const {
    auto* pieces = reinterpret_cast<Piece<Element>*>(&slot);
    constexpr uint32_t kPieces = kPanelBytes / 16;
#pragma unroll 1
    for (uint32_t i = lane; i < kKeyPanels * kPieces; i += 32) {
      const uint32_t place = panel_of(kEraserPanels, i / kPieces * 4) * kPieces + i % kPieces;
      const Piece<Element> logits = ptx::shared_element(pieces, place);
      ptx::shared_element(pieces, place) =
          Piece<Element>::of([&](int j) { return sigmoid(logits[j]); });
    }
    ptx::sync_warp();
  }
};

}  // namespace kda
