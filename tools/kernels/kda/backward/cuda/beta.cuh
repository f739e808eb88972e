// The gradient of KDA's beta, which is x . r.
//
// Where the state says little about a token's value, r is nearly v, and its rounding would be most
// of the error. There it is taken as x . v, less the paths to the token's eraser. Elsewhere those
// two may cancel.
#pragma once

#include "delta/backward/windows/sums.cuh"
#include "kda/backward/cuda/decays.cuh"

namespace kda::backward {

class BetaGradient {
  using Eight = Piece<Variant::Element>;

 public:
  struct Shared {
    // At first x . v, and whether to use it. Then the gradient so far, and the factor of the paths.
    ptx::Float2 terms[windows::kChunk];
    windows::PerToken to_erasers[kda::variant::kKeyDim / 16];  // of each warp, times beta
  };

  // A thread's piece of a panel. The first of each panel suffice to choose.
  DEVICE void add(const View& view, int panel, int half, const Eight& v) {
    const auto own = [&](windows::Values kind) {
      return windows::at_offset<Eight>(&view.shared.panels[panel % 2][kind], view.own_piece(half));
    };
    const Eight x = own(windows::kGradUpdates);
    for (int i = 0; i < 8; ++i) dot_ += x[i] * v[i];
    if (half > 0) return;
    const Eight r = own(windows::kResiduals);
    for (int i = 0; i < 8; ++i) margin_ += 0.5f * r[i] * r[i] - (v[i] - r[i]) * (v[i] - r[i]);
  }

  DEVICE void share(const View& view, Shared& shared) const {
    const ptx::Float2 sums = {windows::QuadSums(dot_).all(), windows::QuadSums(margin_).all()};
    if (view.quarter() == 0) shared.terms[view.row_token()] = sums;
  }

  // Sums over the warp's channels.
  DEVICE static void add_erasers(const View& view, Shared& shared, int block, const Patch& paths) {
    float own[4];
    for (int n = 0; n < 4; ++n) own[n] = paths.at(0, n) + paths.at(1, n);
    const uint32_t lane = view.lane();
    windows::sum_over_rows<4, 1>(own, lane);
    const float sum = own[0] + ptx::shuffle_xor(own[0], 4);
    const uint32_t token = kBlock * block + 4 * view.quarter() + lane / 8;
    if (lane / 4 % 2 == 0) windows::of_token(shared.to_erasers[view.warp], token) = sum;
  }

  DEVICE static void choose(const View& view, Shared& shared, float by_residuals, float beta,
                            float factor) {
    ptx::Float2& terms = shared.terms[view.row_token()];
    const bool by_values = terms.y > 0 && ptx::magnitude(beta) > 1.0f / 64;
    terms = {factor * (by_values ? terms.x : by_residuals),
             by_values ? factor * ptx::reciprocal(beta) : 0.0f};
  }

  // After a barrier.
  DEVICE static float of_token(Shared& shared, uint32_t token) {
    const ptx::Float2 terms = shared.terms[token];
    float paths = 0;
    for (windows::PerToken& part : shared.to_erasers) paths += windows::of_token(part, token);
    return terms.x - terms.y * paths;
  }

 private:
  float dot_ = 0, margin_ = 0;
};

struct Scratch {
  windows::PerToken sources;  // see follow_paths
  float of_rate[windows::kWindowWarps];
  BetaGradient::Shared beta;
};

}  // namespace kda::backward
