// Generated from tools/kernels/delta/backward/windows/paths.cuh. Do not edit.
// The gradients of a lane's channels, from the products over V.
//
// A path leads from a source, which is S or a token's key, to a later sink, which is G or a token's
// query or eraser. It is scaled by every gate between the two. The gradient of a gate is the sum of
// the paths through it, each with its other gates. Nothing is divided, and no path is added only to
// be taken off again. So a gate may be 0, and a channel that forgets quickly keeps all its digits.
#pragma once

#include "delta/backward/windows/products.cuh"

namespace delta::backward {

// With kChannels each channel has a gate of its own, and an erase gate.
template <class Element, bool kChannels>
struct Tokens {
  float gates[1 + kChannels][kBlock];
  float keys[2][kBlock];  // with the norm and beta
  uint32_t queries[kBlock];
  uint32_t erase_gates[kBlock];  // Their gradients replace them.

  DEVICE float alpha(int c, int t) const { return gates[kChannels * c][t]; }

  DEVICE static float of_channel(uint32_t pair, int c) {
    const ptx::Float2 both = ptx::unpack<Element>(pair);
    return c ? both.y : both.x;
  }
  DEVICE float erase_gate(int c, int t) const {
    return kChannels ? of_channel(erase_gates[t], c) : 1;
  }
  DEVICE float eraser(int c, int t) const {
    return kChannels ? -keys[c][t] * erase_gate(c, t) : -keys[c][t];
  }
};

template <class Element, bool kChannels, class Args>
class Paths : StepView<Args> {
  using View = StepView<Args>;
  using View::shared, View::step, View::factors, View::own_block;

 public:
  DEVICE Paths(const View& view, Tokens<Element, kChannels>& tokens, Gradients& sums)
      : View(view), tokens_(tokens), sums_(sums) {}

  // Afterwards the keys' sums are those with the state's gradient after the lane's block.
  DEVICE void to_later_blocks() {
    float from_state[2] = {};
    // A reader has the gates of its block through its own, and a key those after it.
    const auto readers = [&](Sums& sums, auto given) {
      share<false>([&](int c, int t) {
        decays_[c] = t > 0 ? decays_[c] * tokens_.alpha(c, t)
                           : ptx::from_bits(step.afresh(ptx::to_bits(tokens_.alpha(c, 0))));
        const float decayed = decays_[c] * given(c, t);
        from_state[c] += decayed * sums.at(c, t);
        return decayed;
      });
    };
    readers(sums_.queries, [&](int c, int t) { return query(c, t); });
    Fragment queries[3];
    for (int i = 0; i < 3; ++i) load_shared(queries[i], 1 + i);
    readers(sums_.erasers, [&](int c, int t) { return tokens_.eraser(c, t); });
    carry_keys(queries, from_state);
  }

  // Afterwards the other sums are those with the state before it.
  DEVICE void from_earlier_blocks() {
    float after = 1;
    share<true>([&](int c, int t) {
      after = t < kBlock - 1 ? after * tokens_.alpha(c, t + 1) : 1.0f;
      return after * tokens_.keys[c][t];
    });
#pragma unroll 1
    for (uint32_t block = 0; block < 3; ++block) {
      const Columns columns(step.lane());
      Fragment keys;
      load_shared(keys, block);
      decay(sums_.queries, block, own_block() > block);
      decay(sums_.erasers, block, own_block() > block);
      const bool later = columns.block > block;
      columns.add<Element>(sums_.queries, keys, shared.pairs[0], block, later, shared.zeros);
      columns.add<Element>(sums_.erasers, keys, shared.pairs[1], block, later, shared.zeros);
    }
  }

  // From the last token to the first. The gates' gradients replace the erasers' sums. With
  // kChannels they are by the logarithms.
  DEVICE void within_block() {
    // The queries wait in the warp's operand, which is free.
    const uint32_t thread = step.thread();
    uint32_t* const parked =
        reinterpret_cast<uint32_t*>(shared.operands) + thread / 32 * 512 + thread % 32;
    ptx::sync_warp();
#pragma unroll
    for (int t = 0; t < kBlock; ++t) parked[32 * t] = tokens_.queries[t];
    ptx::sync_warp();
#pragma unroll
    for (int t = kBlock - 1; t >= 0; --t) {
      float read[2][kBlock], grad_erase[2];
      tokens_.queries[t] = parked[32 * t];
#pragma unroll
      for (int kind = 0; kind < 2; ++kind) {
#pragma unroll
        for (int j = 0; j <= t - kind; j += 4) {
          const float* row = shared.diagonals[kind][own_block()].entries[t];
          const Float4 four = reinterpret_cast<const Float4*>(row)[j / 4];
          for (int i = 0; i < 4; ++i) read[kind][j + i] = four.of[i];
        }
      }
      for (int c = 0; c < 2; ++c) grad_erase[c] = take_token(c, t, read[0], read[1]);
      if (kChannels) tokens_.erase_gates[t] = ptx::pack<Element>(grad_erase[0], grad_erase[1]);
    }
  }

 private:
  DEVICE float query(int c, int t) const {
    return tokens_.of_channel(tokens_.queries[t], c) * this->of_own_token(factors.query, t);
  }

  DEVICE static float of_block(float value, int block) {
    return ptx::shuffle_within<4>(value, block);
  }

  DEVICE void decay(Sums& sums, int block, bool wanted) const {
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      const float whole = of_block(decays_[kChannels * c], block), factor = wanted ? whole : 1.0f;
      for (int t = 0; t < kBlock; ++t) sums.at(c, t) *= factor;
    }
  }

  // Rounds own(c, t), and leaves it for the whole warp. It takes each channel's tokens in order, or
  // with kKeys in reverse.
  template <bool kKeys, class Own>
  DEVICE void share(Own own) const {
    const uint32_t warp = step.thread() / 32, r = step.lane() / 4;
    const uint32_t place = (16 * (warp % 4) + r) * 128 + (2 * own_block() ^ r) * 16;
    Tile& tile = shared.operands[warp / 4];
    ptx::sync_warp();
    step.apart([&] {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int c = i / 2, half = i % 2 ^ kKeys;
        float eight[8];
#pragma unroll
        for (int n = 0; n < 8; ++n) eight[n ^ 7 * kKeys] = own(c, 8 * half + (n ^ 7 * kKeys));
        at_offset<Piece<Element>>(tile, (place ^ half * 16) + c * 1024) =
            Piece<Element>::of([&](int t) { return eight[t]; });
      }
    });
    ptx::sync_warp();
  }

  // As a left operand.
  DEVICE void load_shared(Fragment& operand, int block) const {
    const uint32_t warp = step.thread() / 32;
    load_fragment(operand, shared.operands[warp / 4], warp % 4, block);
  }

  // Carries the keys' sums back through the later blocks. On the way it finds, for each block, the
  // paths that go through all of it.
  DEVICE void carry_keys(Fragment (&queries)[3], const float (&from_state)[2]) {
    float state[2] = {sums_.through[0], sums_.through[1]};  // <S, the gradient after the block>
#pragma unroll 1
    for (uint32_t block = 3; block > 0; --block) {
#pragma unroll
      for (int c = 0; c < 2; ++c) {
        float from_keys = 0, through = state[c];
#pragma unroll
        for (int t = 0; t < kBlock; ++t) {
          from_keys = from_keys * tokens_.alpha(c, t) + tokens_.keys[c][t] * sums_.keys.at(c, t);
        }
#pragma unroll
        for (uint32_t earlier = 0; earlier < 3; ++earlier) {
          const float more =
              through * of_block(decays_[kChannels * c], earlier) + of_block(from_keys, earlier);
          through = earlier < block ? more : through;
        }
        state[c] =
            state[c] * of_block(decays_[kChannels * c], block) + of_block(from_state[c], block);
        if (own_block() == block) sums_.through[c] = through;
      }
      Fragment erasers;
      load_shared(erasers, block);
      decay(sums_.keys, block, own_block() < block);
      const Columns columns(step.lane());
      const bool earlier = columns.block < block;
      columns.add<Element>(sums_.keys, queries[2], shared.pairs[0], block, earlier, shared.zeros);
      columns.add<Element>(sums_.keys, erasers, shared.pairs[1], block, earlier, shared.zeros);
      for (int i = 11; i >= 4; --i) queries[i / 4][i % 4] = queries[i / 4 - 1][i % 4];
    }
    for (int c = 0; c < 2 && own_block() == 0; ++c) sums_.through[c] = state[c];
  }

  // Finishes token t, given its row of each matrix of pairs. An earlier key's sum holds its paths
  // to all sinks after t, without the gates through t. Returns the erase gate's gradient.
  DEVICE float take_token(int c, int t, const float* by_query, const float* by_eraser) {
    float &queries = sums_.queries.at(c, t), &erasers = sums_.erasers.at(c, t);
    const float q = query(c, t), e = tokens_.eraser(c, t), alpha = tokens_.alpha(c, t);
    const float from_before = sums_.through[c] + q * queries + e * erasers;
    float between = 1, of_query = 0, of_eraser = 0, of_gate = 0;
#pragma unroll
    for (int j = t - 1; j >= 0; --j) {
      const float key = between * tokens_.keys[c][j];
      const float paths = sums_.keys.at(c, j) + by_query[j] * q + by_eraser[j] * e;
      between *= tokens_.alpha(c, j);
      of_query += by_query[j] * key;
      of_eraser += by_eraser[j] * key;
      of_gate += paths * key;
      sums_.keys.at(c, j) = paths * alpha;
    }
    of_eraser = -alpha * (of_eraser + between * erasers);
    queries = alpha * (of_query + between * queries) + by_query[t] * tokens_.keys[c][t];
    sums_.keys.at(c, t) += by_query[t] * q + tokens_.erase_gate(c, t) * of_eraser;
    erasers = (of_gate + between * from_before) * (kChannels ? alpha : 1.0f);
    sums_.through[c] = alpha * from_before;
    return this->problem.scale * tokens_.keys[c][t] * of_eraser;
  }

  Tokens<Element, kChannels>& tokens_;
  Gradients& sums_;
  float decays_[2];  // over the lane's block
};

}  // namespace delta::backward
