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
  using View::shared, View::factors, View::own_block;
  using Packed = uint32_t[2][kBlock / 2];

 public:
  DEVICE Paths(const View& view, Tokens<Element, kChannels>& tokens, Gradients& sums)
      : View(view), tokens_(tokens), sums_(sums) {}

  // Afterwards the sums are those with the state before the lane's block, and its gradient after.
  DEVICE void across_blocks() {
    Packed queries, erasers;
    float from_state[2] = {};
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      float decay = 1, q[2], e[2];
#pragma unroll
      for (int t = 0; t < kBlock; ++t) {
        decay *= tokens_.alpha(c, t);
        q[t % 2] = decay * query(c, t);
        e[t % 2] = decay * tokens_.eraser(c, t);
        from_state[c] += q[t % 2] * sums_.queries.at(c, t);
        from_state[c] += e[t % 2] * sums_.erasers.at(c, t);
        if (t % 2) queries[c][t / 2] = ptx::pack<Element>(q[0], q[1]);
        if (t % 2) erasers[c][t / 2] = ptx::pack<Element>(e[0], e[1]);
      }
      decays_[c] = decay;
    }
    Fragment later_queries[3], later_erasers[3], earlier_keys[3];
    exchange(later_queries, queries, 1);
    exchange(later_erasers, erasers, 1);
    take_later_blocks(later_queries, later_erasers, from_state);
    exchange(earlier_keys, decayed_keys(queries), 0);
#pragma unroll
    for (uint32_t block = 0; block < 3; ++block) {
      const Columns columns;
      decay(sums_.queries, block, own_block() > block);
      decay(sums_.erasers, block, own_block() > block);
#pragma unroll
      for (int kind = 0; kind < 2; ++kind) {
        columns.add<Element>(kind ? sums_.erasers : sums_.queries, earlier_keys[block],
                             shared.pairs[kind], block, Columns::block() > block, shared.zeros);
      }
    }
  }

  // From the last token to the first. The gates' gradients replace the erasers' sums.
  DEVICE void within_block() {
#pragma unroll
    for (int t = kBlock - 1; t >= 0; --t) {
      float read[2][kBlock], grad_erase[2];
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

  // Gives every lane its part of three blocks from `first` on, as left operands.
  DEVICE void exchange(Fragment (&blocks)[3], const Packed& own, int first) const {
    const uint32_t warp = ptx::opaque(ptx::thread_index()) / 32, r = lane_index() / 4;
    Tile& tile = shared.operands[warp / 4];
    ptx::sync_warp();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t* pairs = own[i / 2] + i % 2 * 4;
      const uint32_t place = (16 * (warp % 4) + r) * 128 + (2 * own_block() ^ r) * 16;
      at_offset<Tile::Piece>(
          tile, (place ^ i % 2 * 16) + i / 2 * 1024) = {{pairs[0], pairs[1], pairs[2], pairs[3]}};
    }
    ptx::sync_warp();
    for (int i = 0; i < 3; ++i) load_fragment(blocks[i], tile, warp % 4, first + i);
  }

  // Each with the gates after it in its block.
  DEVICE const Packed& decayed_keys(Packed& keys) const {
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      float after = 1;
#pragma unroll
      for (int t = kBlock - 2; t >= 0; t -= 2) {
        const float second = after * tokens_.keys[c][t + 1];
        after *= tokens_.alpha(c, t + 1);
        keys[c][t / 2] = ptx::pack<Element>(after * tokens_.keys[c][t], second);
        after *= tokens_.alpha(c, t);
      }
    }
    return keys;
  }

  // Carries the keys' sums back through the later blocks. On the way it finds, for each block, the
  // paths that go through all of it.
  DEVICE void take_later_blocks(const Fragment (&queries)[3], const Fragment (&erasers)[3],
                                const float (&from_state)[2]) {
    float state[2] = {sums_.through[0], sums_.through[1]};  // <S, the gradient after the block>
#pragma unroll
    for (uint32_t block = 3; block > 0; --block) {
#pragma unroll
      for (int c = 0; c < 2; ++c) {
        float from_keys = 0, through = state[c];
#pragma unroll
        for (int t = 0; t < kBlock; ++t) {
          from_keys = from_keys * tokens_.alpha(c, t) + tokens_.keys[c][t] * sums_.keys.at(c, t);
        }
#pragma unroll
        for (uint32_t earlier = 0; earlier < block; ++earlier) {
          through =
              through * of_block(decays_[kChannels * c], earlier) + of_block(from_keys, earlier);
        }
        state[c] =
            state[c] * of_block(decays_[kChannels * c], block) + of_block(from_state[c], block);
        if (own_block() == block) sums_.through[c] = through;
      }
      decay(sums_.keys, block, own_block() < block);
      const Columns columns;
#pragma unroll
      for (int kind = 0; kind < 2; ++kind) {
        columns.add<Element>(sums_.keys, (kind ? erasers : queries)[block - 1], shared.pairs[kind],
                             block, Columns::block() < block, shared.zeros);
      }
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
    erasers = of_gate + between * from_before;
    sums_.through[c] = alpha * from_before;
    return this->problem.scale * tokens_.keys[c][t] * of_eraser;
  }

  Tokens<Element, kChannels>& tokens_;
  Gradients& sums_;
  float decays_[2];  // over the lane's block
};

}  // namespace delta::backward
