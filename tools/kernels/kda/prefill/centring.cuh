// The decayed products of bf16 channels that are not steep: see operands.cuh.
//
// Every pair of tokens is split at the same place, a power of two near the middle of the step's
// decay. So one product serves them all. The factors lie within 2^-64 and 2^64, which leaves half
// of bf16's range to the data. Entries above the diagonal may overflow, and are dropped. What meets
// the state has its true factor, of at most 1.
#pragma once

#include "kda/prefill/operands.cuh"

namespace kda {

class CentredProducts {
 public:
  DEVICE CentredProducts(const Operands& step, const Centres& centres)
      : step_(step), centres_(centres) {}

  DEVICE void add(uint32_t blocks, Patch& erased, Patch& read) {
    const Args& args = step_.args;
    if (args.erase_gate.present) add_blocks<true, true>(blocks);
    else if (args.l2norm) add_blocks<false, true>(blocks);
    else add_blocks<false, false>(blocks);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const auto [token, column, row_pair, column_pair] = GramEntry(step_.lane, i);
      const int ahead = 2 * (row_pair - column_pair) + token - column % 2;
      if (ahead > 0) {
        erased[token][column] += erased_[i];
        read[token][column] += read_[i];
      }
      if (token == column % 2 && ahead == 0) {
        read[token][column] += undecayed_[i] * step_.q_factors[token] * step_.k_factors[token];
      }
    }
  }

 private:
  DEVICE static Four times(Four four, Four factors) {
    return {{ptx::multiply_bf16(four.pairs[0], factors.pairs[0]),
             ptx::multiply_bf16(four.pairs[1], factors.pairs[1])}};
  }

  template <bool kErases, bool kNormalises>
  DEVICE void add_blocks(uint32_t blocks) {
#pragma unroll 1
    for (uint32_t block = 0; blocks; ++block, blocks >>= 4) {
      if (blocks & 1) add_block<kErases, kNormalises>(block);
    }
  }

  template <bool kErases, bool kNormalises>
  DEVICE void add_block(uint32_t block) {
    const uint32_t piece = 4 * block + step_.lane % 4;
    const Float4 centre = centres_.centre[piece], rest = centres_.rest[piece];
    const Four scale = centres_.scale[piece];
    Float4 logs[2];
    Four erasers[2], queries[2], keys[2];
#pragma unroll
    for (int token = 0; token < 2; ++token) {
      logs[token] = step_.summed_logs(block, token);
      queries[token] = step_.own(kQueryPanels, block, token);
      keys[token] = step_.own(kKeysPanels, block, token);
      if (kErases) erasers[token] = step_.own(kEraserPanels, block, token);
    }
    // Under strong decay the diagonal is most of an output, so its operands are not rounded again.
    Operands::add_gram(undecayed_, queries, keys);
#pragma unroll
    for (int token = 0; token < 2; ++token) {
      float e[4], q[4], k[4], last[4];
      Operands::unpack(q, queries[token], kNormalises ? step_.q_factors[token] : 1.0f);
      Operands::unpack(k, keys[token], kNormalises ? step_.k_factors[token] : 1.0f);
      if (kErases) Operands::unpack(e, erasers[token]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float log = logs[token].of[i] - centre.of[i], factor = ptx::exp2(log);
        e[i] = (kErases ? e[i] * k[i] : k[i]) * factor;
        q[i] *= factor;
        k[i] *= ptx::exp2(-log);
        last[i] = k[i] * rest.of[i];
      }
      erasers[token] = Operands::pack(e);
      queries[token] = Operands::pack(q);
      keys[token] = Operands::pack(k);
      step_.own(kEraserPanels, block, token) = times(erasers[token], scale);
      step_.own(kQueryPanels, block, token) = times(queries[token], scale);
      step_.own(kKeysPanels, block, token) = Operands::pack(last);
    }
    Operands::add_gram(erased_, erasers, keys);
    Operands::add_gram(read_, queries, keys);
  }

  const Operands& step_;
  const Centres& centres_;
  float erased_[8] = {}, read_[8] = {}, undecayed_[8] = {};
};

}  // namespace kda
