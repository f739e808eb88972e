// What the state warps do to their accumulators between two products.
#pragma once

#include "gdn/hopper/states.cuh"
#include "mma/sm90/product.cuh"

namespace gdn {

// Shared memory is slow while wgmmas read it, so factors are fetched well before their use.
using Factors = ColumnVector::Fragment[4];

template <int kBlocks>
DEVICE void scale_columns(float (&sums)[8 * kBlocks],
                          const ColumnVector::Fragment (&factors)[kBlocks]) {
#pragma unroll
  for (int pair = 0; pair < 4 * kBlocks; ++pair) {
    sums[2 * pair] *= factors[pair / 4].of_quarter(pair % 4).x;
    sums[2 * pair + 1] *= factors[pair / 4].of_quarter(pair % 4).y;
  }
}

template <class Element, int kBlocks, int kCount>
DEVICE void pack(Fragment (&blocks)[kBlocks], const float (&sums)[kCount], int first = 0) {
#pragma unroll
  for (int i = 0; i < kBlocks; ++i) pack_fragment<Element>(blocks[i], sums, first + i);
  hopper::pin(blocks);
}

// R of equation (1).
template <class Element>
DEVICE void subtract_from_values(Fragment (&r)[4], const Fragment (&values)[4],
                                 const float (&sk)[32], const Factors& decays) {
#pragma unroll
  for (int pair = 0; pair < 16; ++pair) {
    const ptx::Float2 value = ptx::unpack<Element>(values[pair / 4][pair % 4]);
    const ptx::Float2 c = decays[pair / 4].of_quarter(pair % 4);
    r[pair / 4][pair % 4] =
        ptx::pack<Element>(value.x - c.x * sk[2 * pair], value.y - c.y * sk[2 * pair + 1]);
  }
  hopper::pin(r);
}

// Without the branch the compiler moves these down to the last product, where nothing hides them.
DEVICE void decay_half(StateRows& s, int half, float decay) {
  if (decay == 1.0f) return;
#pragma unroll
  for (int i = 0; i < 32; ++i) s[32 * half + i] *= decay;
}

}  // namespace gdn
