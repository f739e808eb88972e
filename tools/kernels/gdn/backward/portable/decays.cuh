// The products of a window's gates, for one gate in a head. D(i, j) is that of the gates after
// token j, through token i. Nothing is divided, so a gate may be 0.
#pragma once

#include "delta/backward/windows/shared.cuh"
#include "generated/gdn_backward_portable_args.h"
#include "generated/gdn_portable_variant.h"
#include "generated/gdn_portable_variant_types.h"

namespace gdn::backward {

namespace windows = delta::backward;
using windows::kBlock, windows::kBlocks, windows::Patch, windows::PerToken;

struct Windowed {
  using Element = gdn::variant::Element;
  using Args = backward::Args;
  static constexpr int kSlices = gdn::variant::kMostKeyDim / windows::kSlice;
};

using View = windows::StepView<Windowed>;

struct Decays {
  Float4 near[windows::kChunk][4];  // D(i, j) for each j of i's block, and 0 for those after i
  PerToken far[kBlocks];            // D(i, the token before a block), and 1 for blocks after i's

  // Each warp has all the gates: those of tokens 2 * lane and the next.
  DEVICE void make(const View& view, const float (&gates)[2]) {
    const uint32_t token = view.row_token(), block = view.quarter();
    const int last = token - kBlock * block;
    Float4 row[4];
    float product = 1;
#pragma unroll
    for (int j = kBlock - 1; j >= 0; --j) {
      const float gate = ptx::shuffle(gates[j % 2], kBlock / 2 * block + j / 2);
      row[j / 4].of[j % 4] = j <= last ? product : 0.0f;
      if (j <= last) product *= gate;
    }
#pragma unroll
    for (int i = 0; i < 4 && block == token / kBlock; ++i) near[token][i] = row[i];
    const float beside = ptx::shuffle_xor(product, 1);
    const float across = ptx::shuffle_xor(product * beside, 2);
    windows::of_token(far[block], token) =
        product * (block % 2 ? 1.0f : beside) * (block / 2 ? 1.0f : across);
  }

  // `factor` times D(token, j), for the lane's four j of a block that is not after the token's.
  DEVICE Float4 from_block(const View& view, int token, int block, float factor = 1) {
    if (block + 1 < kBlocks) factor *= windows::of_token(far[block + 1], token);
    Float4 decays = near[lesser(token, kBlock * block + kBlock - 1)][view.quarter()];
    for (float& decay : decays.of) decay *= factor;
    return decays;
  }
};

// x becomes factor * x + term.
struct Affine {
  float factor, term;
};

// What the lanes before this one do in turn, or with kDirection -1 those after it.
template <int kDirection>
DEVICE Affine of_other_lanes(Affine own, int lane) {
  const auto at = [&](int distance) {
    const int other = lane - kDirection * distance;
    const Affine its = {ptx::shuffle(own.factor, other & 31), ptx::shuffle(own.term, other & 31)};
    return other >= 0 && other < 32 ? its : Affine{1, 0};
  };
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const Affine first = at(distance);
    own = {own.factor * first.factor, own.factor * first.term + own.term};
  }
  return at(1);
}

}  // namespace gdn::backward
