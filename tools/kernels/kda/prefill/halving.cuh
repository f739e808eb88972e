// The decayed products of channels with any gates: see operands.cuh.
//
// A pair of tokens is split at a point between them, so that neither factor is above 1. The step is
// halved again and again, and each pair is taken at the level where the two part. Going up from
// pairs of tokens, the later half of each group gets the whole decay of the earlier half in its
// erasers and queries, and the earlier half gets that of the later in its keys. Above the top
// level, the same operands are the ones that meet the state.
#pragma once

#include "kda/prefill/operands.cuh"

namespace kda {

constexpr uint32_t kTwoOnes = variant::kDType == DType::kBFloat16 ? 0x3f803f80 : 0x3c003c00;

class HalvedProducts {
 public:
  DEVICE explicit HalvedProducts(const Operands& step) : step_(step) {}

  DEVICE void make(uint32_t blocks, Patch& erased, Patch& read) {
#pragma unroll 1
    for (uint32_t block = 0; blocks; ++block, blocks >>= 4) {
      if (blocks & 1) add_block(block);
    }
    gather(erased, erased_, {0, 0, sum_over_lanes<4>(erased_in_pair_), 0});
    gather(read, read_,
           {sum_over_lanes<4>(read_self_[0]), 0, sum_over_lanes<4>(read_in_pair_),
            sum_over_lanes<4>(read_self_[1])});
  }

 private:
  static constexpr int kLevels = 3;  // between lanes
  using Sums = float[kLevels][8];

  DEVICE void add_block(uint32_t block) {
    Patch e, q, k;
    Float4 before = {}, logs[2];
    if (step_.lane >= 4) before = step_.summed_logs(block, -1);
#pragma unroll
    for (int token = 0; token < 2; ++token) {
      logs[token] = step_.summed_logs(block, token);
      Operands::unpack(q[token], step_.own(kQueryPanels, block, token), step_.q_factors[token]);
      Operands::unpack(k[token], step_.own(kKeysPanels, block, token), step_.k_factors[token]);
      Four erase = {{kTwoOnes, kTwoOnes}};
      if (step_.args.erase_gate.present) erase = step_.own(kEraserPanels, block, token);
      Operands::unpack(e[token], erase);
    }

    float decay[4];  // over the group of tokens that this lane has reached
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float first = ptx::exp2(logs[0].of[i] - before.of[i]);
      const float second = ptx::exp2(logs[1].of[i] - logs[0].of[i]);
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
      const Four keys[2] = {Operands::pack(k[0]), Operands::pack(k[1])};
      Operands::add_gram(erased_[level], {Operands::pack(e[0]), Operands::pack(e[1])}, keys);
      Operands::add_gram(read_[level], {Operands::pack(q[0]), Operands::pack(q[1])}, keys);
      const bool later = step_.lane & 4 << level;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float other = ptx::shuffle(decay[i], step_.lane ^ 4 << level);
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
      step_.own(kEraserPanels, block, token) = Operands::pack(e[token]);
      step_.own(kQueryPanels, block, token) = Operands::pack(q[token]);
      step_.own(kKeysPanels, block, token) = Operands::pack(k[token]);
    }
  }

  // Takes each 2 x 2 piece from the level at which its row and column pairs part.
  DEVICE void gather(Patch& patch, const Sums& sums, const float (&diagonal)[4]) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const auto [token, column, row_pair, column_pair] = GramEntry(step_.lane, i);
      const uint32_t apart = row_pair ^ column_pair;
      float value = apart >= 4 ? sums[2][i] : apart >= 2 ? sums[1][i] : sums[0][i];
      if (apart == 0) value = diagonal[2 * token + column % 2];
      patch[token][column] = column_pair <= row_pair ? value : 0.0f;
    }
  }

  const Operands& step_;
  Sums erased_ = {}, read_ = {};
  float erased_in_pair_ = 0, read_in_pair_ = 0, read_self_[2] = {};
};

}  // namespace kda
