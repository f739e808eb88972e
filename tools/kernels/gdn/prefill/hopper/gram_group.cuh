// What the Gram warpgroup does for a chunk of either pass. With D_ij = c_i / c_j on and below the
// diagonal and 0 above it, it forms
//
//   A = -(D * K K^T) diag(beta)        P = scale * (D * Q K^T) diag(beta)
//
// Four neighbouring lanes share each token's row.
#pragma once

#include "delta/row_norms.cuh"
#include "gdn/prefill/hopper/shared.cuh"
#include "mma/sm90/product.cuh"

namespace gdn {

// A token's entries in the chunk's gates. Of its four lanes, each has one to correct for the norms.
struct TokenGates {
  enum Which { kColumnLog, kKeyRead, kQueryRead, kKeyWrite };

  Gates& gates;
  int eighth;  // of the chunk; the token is its row lane / 4
  uint32_t which = ptx::opaque(lane_index()) % 4;
  float row_log = gates.row_log.of_own_row(eighth);
  float own = 0.0f;

  DEVICE float& place() const {
    return reinterpret_cast<ColumnVector*>(&gates)[1 + which].of_own_row(eighth);
  }
  DEVICE void fetch_own() { own = place(); }

  // Takes reciprocal norms.
  DEVICE void fold_norms(float key, float query) {
    const float log = ptx::log2(key);
    row_log += log;
    place() = which == kColumnLog ? own - log : own * (which == kQueryRead ? query : key);
  }

  // Two neighbouring entries of its row of D diag(beta).
  DEVICE ptx::Float2 decays(ptx::Float2 column_logs) const {
    return {ptx::exp2(row_log - column_logs.x), ptx::exp2(row_log - column_logs.y)};
  }
};

template <class Config>
struct GramGroup {
  using Element = typename Config::Element;

  SharedStorage& shared;
  int warp;
  uint32_t first, stride;  // the chunks that this warpgroup takes
  bool l2norm;

  DEVICE void sync() const { ptx::sync_threads(kGramBarriers + first, 128); }

  // Folding a tiny or huge key's norm into U would leave fp16's range. So there `keys` gets the
  // norms of this lane's tokens, among the eights from `upper` and `lower` on, once they are near 1.
  DEVICE void await_tiles(uint32_t n, RowFactors& keys, int upper, int lower) const {
    shared.keys_loaded.wait(n);
    if (Config::kRescaleKeys && l2norm) {
      rescale_rows<Element>(keys, Strip(shared.k(n), upper, shared.k(n), lower));
      ptx::fence_async_proxy();
      sync();
    }
    shared.queries_loaded.wait(n);  // Until then a state may lie where T and P go.
  }

  DEVICE void await_squares(uint32_t n) const {
    if (n >= kStages) shared.consumed.wait(n - kStages);
  }
};

}  // namespace gdn
