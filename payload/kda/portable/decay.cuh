// Generated from tools/kernels/kda/portable/decay.cuh. Do not edit.
// Applies a step's gates to its keys and queries, and forms their decayed Gram products.
//
// Token i sees token j < i through the product of the gates j + 1 to i, which differs by channel.
// To be a matrix product, that must be split into a factor for i and one for j, at a point between
// them: split anywhere else, one factor is above 1 and can overflow. So the step is halved again
// and again, and each pair is taken at the level where the two part. Going up from pairs of tokens,
// the later half of each group gets the whole decay of the earlier half in its erasers and queries,
// and the earlier half gets that of the later in its keys. Nothing is ever divided or subtracted.
// Above the top level, the same operands are the ones that meet the state.
#pragma once

#include "kda/portable/loads.cuh"

namespace kda {

// A lane has tokens 2 * (lane / 4) and the next. Of every 16 channels, and of the 16 columns of a
// Gram product, it has the four from 4 * (lane % 4) on.
using Patch = float[2][4];

class DecayedProducts {
 public:
  DEVICE DecayedProducts(const Args& args, Tile& slot, const LogGates& gates)
      : args_(args), slot_(slot), gates_(gates) {}

  // Replaces b, q and k in the slot by E, Q and K. `erased` gets the Gram product of erasers and
  // keys below the diagonal, and `read` that of queries and keys on and below it.
  DEVICE void run(Patch& erased, Patch& read) {
    float factors[2][2] = {{1, 1}, {1, 1}};  // of q and k
    if (args_.l2norm) reciprocal_norms(factors);
#pragma unroll 1
    for (uint32_t block = 0; block < kKeyDim / 16; ++block) add_block(block, factors);

    gather(erased, erased_, {0, 0, sum_channels(erased_in_pair_), 0});
    gather(
        read, read_,
        {sum_channels(read_self_[0]), 0, sum_channels(read_in_pair_), sum_channels(read_self_[1])});
  }

 private:
  static constexpr int kLevels = 3;  // between lanes
  using Sums = float[kLevels][8];

  struct alignas(8) Four {
    uint32_t pairs[2];
  };

  DEVICE Four& own(int panels, uint32_t block, int token) const {
    const uint32_t first = portable::piece_offset(lane_ / 4 * 2, lane_ % 4 / 2) + lane_ % 2 * 8;
    const uint32_t offset = (first ^ block % 4 * 32) + block / 4 * kPanelBytes;
    return slot_.below<Four>(offset + panels * kPanelBytes, token);
  }

  DEVICE float sum_channels(float part) const {
    part += ptx::shuffle(part, lane_ ^ 1);
    return part + ptx::shuffle(part, lane_ ^ 2);
  }

  DEVICE static void unpack(float (&wide)[4], Four four, float factor) {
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

  // The diagonals of Q Q^T and K K^T.
  DEVICE void reciprocal_norms(float (&factors)[2][2]) const {
    float sums[2][8] = {};
#pragma unroll 2
    for (uint32_t block = 0; block < kKeyDim / 16; ++block) {
#pragma unroll
      for (int which = 0; which < 2; ++which) {
        Fragment a;
        load_fragment(a, slot_, (which ? kKeysPanels : kQueryPanels) + block / 4, block % 4);
        portable::add_abt<Element>(sums[which], a,
                                   {a[kTopLeft], a[kTopRight], a[kBottomLeft], a[kBottomRight]});
      }
    }
    // Row r of a quarter has its diagonal in lane 4 * r + r / 2.
    const uint32_t first = lane_ / 4 % 4 * 9;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int which = i / 2, token = i % 2;
      const float upper = ptx::shuffle(sums[which][token], first + 4 * token);
      const float lower = ptx::shuffle(sums[which][6 + token], first + 4 * token);
      factors[which][token] = delta::reciprocal_norm(lane_ < 16 ? upper : lower);
    }
    ptx::sync_warp();  // Other lanes will now overwrite what this one has read.
  }

  DEVICE void add_block(uint32_t block, const float (&factors)[2][2]) {
    Patch e, q, k;
    Float4 logs[2];
#pragma unroll
    for (int token = 0; token < 2; ++token) {
      logs[token] = gates_.at(lane_ / 4 * 2 + token, 4 * block + lane_ % 4);
      unpack(q[token], own(kQueryPanels, block, token), factors[0][token]);
      unpack(k[token], own(kKeysPanels, block, token), factors[1][token]);
      Four erase = {{kTwoOnes, kTwoOnes}};
      if (args_.erase_gate.present) erase = own(kEraserPanels, block, token);
      unpack(e[token], erase, 1.0f);
    }

    float decay[4];  // over the group of tokens that this lane has reached
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float first = LogGates::gate(logs[0].of[i]), second = LogGates::gate(logs[1].of[i]);
      decay[i] = first * second;
      for (int token = 0; token < 2; ++token) {
        e[token][i] *= k[token][i];
        read_self_[token] += q[token][i] * k[token][i];
      }
      k[0][i] *= second;
      erased_in_pair_ += e[1][i] * k[0][i];
      read_in_pair_ += q[1][i] * k[0][i];
      e[0][i] *= first;
      q[0][i] *= first;
      e[1][i] *= decay[i];
      q[1][i] *= decay[i];
    }

#pragma unroll
    for (int level = 0; level < kLevels; ++level) {
      const Four keys[2] = {pack(k[0]), pack(k[1])};
      add_gram(erased_[level], {pack(e[0]), pack(e[1])}, keys);
      add_gram(read_[level], {pack(q[0]), pack(q[1])}, keys);
      const bool later = lane_ & 4 << level;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float other = ptx::shuffle(decay[i], lane_ ^ 4 << level);
        decay[i] *= other;
#pragma unroll
        for (int token = 0; token < 2; ++token) {
          e[token][i] = later ? e[token][i] * other : e[token][i];
          q[token][i] = later ? q[token][i] * other : q[token][i];
          k[token][i] = later ? k[token][i] : k[token][i] * other;
        }
      }
    }
#pragma unroll
    for (int token = 0; token < 2; ++token) {
      own(kEraserPanels, block, token) = pack(e[token]);
      own(kQueryPanels, block, token) = pack(q[token]);
      own(kKeysPanels, block, token) = pack(k[token]);
    }
  }

  // Takes each 2 x 2 piece from the level at which its row and column pairs part.
  DEVICE void gather(Patch& patch, const Sums& sums, const float (&diagonal)[4]) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int token = i / 2 % 2, column = i % 2 * 2 + i / 4;
      const uint32_t row_pair = lane_ / 4, column_pair = lane_ % 4 * 2 + i % 2;
      const uint32_t apart = row_pair ^ column_pair;
      float value = apart >= 4 ? sums[2][i] : apart >= 2 ? sums[1][i] : sums[0][i];
      if (apart == 0) value = diagonal[2 * token + column % 2];
      patch[token][column] = column_pair <= row_pair ? value : 0.0f;
    }
  }

  const Args& args_;
  Tile& slot_;
  const LogGates& gates_;
  const uint32_t lane_ = ptx::opaque(lane_index());
  Sums erased_ = {}, read_ = {};
  float erased_in_pair_ = 0, read_in_pair_ = 0, read_self_[2] = {};
};

}  // namespace kda
