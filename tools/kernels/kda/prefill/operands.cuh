// A preparer's view of a step's keys, queries and erase gates.
//
// Token i sees token j < i through the product of the gates j + 1 to i, which differs by channel.
// To be a matrix product, that must be split into a factor for i and one for j. centring.cuh and
// halving.cuh are two ways to do so. Each takes blocks of 16 channels, replaces their b, q and k in
// the slot by E, Q and K, and adds their part of two Gram products: `erased`, of erasers and keys
// below the diagonal, and `read`, of queries and keys on and below it.
#pragma once

#include "kda/prefill/log_gates.cuh"

namespace kda {

// A lane has tokens 2 * (lane / 4) and the next. Of every 16 channels, and of the 16 columns of a
// Gram product, it has the four from 4 * (lane % 4) on.
using Patch = float[2][4];

// Where accumulator i of add_gram lies.
struct GramEntry {
  int token, column;               // in the lane's patch
  uint32_t row_pair, column_pair;  // of tokens

  DEVICE GramEntry(uint32_t lane, int i)
      : token(i / 2 % 2),
        column(i % 2 * 2 + i / 4),
        row_pair(lane / 4),
        column_pair(lane % 4 * 2 + i % 2) {}
};

struct Operands {
  const Args& args;
  Tile& slot;
  const LogGates& gates;
  const uint32_t lane = ptx::opaque(lane_index());
  float q_factors[2] = {1, 1}, k_factors[2] = {1, 1};

  DEVICE Four& own(Panel panels, uint32_t block, int token) const {
    const uint32_t first = portable::piece_offset(lane / 4 * 2, lane % 4 / 2) + lane % 2 * 8;
    return slot.below<Four>((first ^ block % 4 * 32) + panel_of(panels, block) * kPanelBytes,
                            token);
  }

  // Through the lane's first token plus `token`.
  DEVICE Float4 summed_logs(uint32_t block, int token) const {
    return gates.at(lane / 4 * 2 + token, 4 * block + lane % 4);
  }

  DEVICE static void unpack(float (&wide)[4], Four four, float factor = 1.0f) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const ptx::Float2 pair = ptx::unpack<Element>(four.pairs[i]);
      wide[2 * i] = pair.x * factor;
      wide[2 * i + 1] = pair.y * factor;
    }
  }

  DEVICE static Four pack(const float (&wide)[4]) {
    return {{ptx::pack<Element>(wide[0], wide[1]), ptx::pack<Element>(wide[2], wide[3])}};
  }

  // As matrix operands, the even tokens are rows or columns 0 to 7 and the odd ones 8 to 15.
  DEVICE static void add_gram(float (&sums)[8], const Four (&rows)[2], const Four (&columns)[2]) {
    const Fragment a = {rows[0].pairs[0], rows[1].pairs[0], rows[0].pairs[1], rows[1].pairs[1]};
    portable::add_abt<Element>(
        sums, a,
        {{columns[0].pairs[0], columns[0].pairs[1], columns[1].pairs[0], columns[1].pairs[1]}});
  }

  // From the diagonals of Q Q^T and K K^T.
  DEVICE void normalise() {
    float sums[2][8] = {};
#pragma unroll
    for (uint32_t block = 0; block < kKeyBlocks; ++block) {
#pragma unroll
      for (int which = 0; which < 2; ++which) {
        Fragment a;
        load_fragment(a, slot, panel_of(which ? kKeysPanels : kQueryPanels, block), block % 4);
        portable::add_abt<Element>(sums[which], a,
                                   {a[kTopLeft], a[kTopRight], a[kBottomLeft], a[kBottomRight]});
      }
    }
    // Row r of a quarter has its diagonal in lane 4 * r + r / 2.
    const uint32_t first = lane / 4 % 4 * 9;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int which = i / 2, token = i % 2;
      const float upper = ptx::shuffle(sums[which][token], first + 4 * token);
      const float lower = ptx::shuffle(sums[which][6 + token], first + 4 * token);
      (which ? k_factors : q_factors)[token] = delta::reciprocal_norm(lane < 16 ? upper : lower);
    }
    ptx::sync_warp();  // Other lanes will now overwrite what this one has read.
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
