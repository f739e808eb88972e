// The work on whole rows: the tokens' factors, and the gradients of q, k, v and beta.
#pragma once

#include "delta/backward/windows/sums.cuh"
#include "delta/gate_math.cuh"

namespace delta::backward {

template <class Variant>
class Rows : StepView<Variant> {
  using View = StepView<Variant>;
  using View::has_row, View::own_row, View::piece_column, View::quarter, View::row_token;
  using View::problem, View::args, View::shared, View::step;
  using Eight = Piece<typename Variant::Element>;
  static constexpr int kPieces = Variant::kSlices * kSlice / 32;

 public:
  // What a step needs early: the bits of the thread's beta.
  struct Early {
    uint32_t beta[1];

    DEVICE void start(const View& view) {
      const Tensor<2>& given = view.args.beta;
      beta[0] = 0;
      if (!given.present || !view.has_row()) return;
      load_float_bits(beta, given.data, given.dtype,
                      [&](int) { return view.entry(given, view.row_token()); });
    }
  };

  DEVICE Rows(const View& view, Early early) : View(view), beta_(early.beta[0]) {}

  // `weigh` takes a half of the panel and its gradient, and applies the rule's write gate.
  template <class Weigh>
  DEVICE void store_grad_values(int panel, Weigh weigh) const {
    if (!this->ends_head() || !has_row()) return;
    const float factor = problem.scale * beta();
    const int sharers = problem.v_sharers, value_dim = args.value_dim;
    char* const row = own_row(args.grad_v, step.head_of(sharers));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int piece = 2 * panel + half;
      if (32 * piece == value_dim) break;
      const Eight x =
          at_offset<Eight>(&shared.panels[panel % 2][kGradUpdates], View::own_piece(half));
      EightSums grad;
      for (int i = 0; i < 8; ++i) grad[i] = factor * x[i];
      weigh(half, grad);
      if (sharers > 1) {
        with_sums(*this, [&](float* first) {
          EightSums* const all = reinterpret_cast<EightSums*>(first + 2 * kChunk * View::kSumsRow);
          EightSums &sums = all[kWindowThreads * piece + this->thread], before = {};
          if (step.follows_sharer(sharers)) before = sums;
          for (int i = 0; i < 8; ++i) grad[i] += before[i];
          sums = grad;
        });
        if (step.precedes_sharer(sharers)) continue;
      }
      Eight::of([&](int i) { return grad[i]; }).store(row + 64 * piece);
    }
  }

  // Once the thread's pieces of q and k have arrived. Returns the key's factor.
  DEVICE float store_factors() const {
    float norms[2] = {1, 1};
    if (args.l2norm) {
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        float squares[2] = {};
#pragma unroll
        for (int piece = 0; piece < kPieces; ++piece) {
          const Eight given = own(Side(side), piece);
          for (int i = 0; i < 8; ++i) squares[i % 2] += given[i] * given[i];
        }
        norms[side] = reciprocal_norm(sum_over_lanes<4>(squares[0] + squares[1]));
      }
    }
    const float key = has_row() ? norms[kKeys] * beta() : 0.0f;
    if (quarter() == 0) {
      of_token(shared.factors[kQueries], row_token()) = has_row() ? norms[kQueries] : 0.0f;
      of_token(shared.factors[kKeys], row_token()) = key;
    }
    return key;
  }

  // One thread of each token calls take(x . r, beta, the factor that makes the first a gradient).
  template <class Take>
  DEVICE void with_beta(Take take) const {
    if (!args.grad_beta.present || !has_row() || quarter() > 0 || !this->ends_head()) return;
    const float given = decode(beta_, args.beta.dtype);
    const float slope = args.beta_is_logit ? sigmoid(given) * sigmoid(-given) : 1;  // not 1 - beta
    take(of_token(shared.diagonals[kKeys], row_token()), beta(), problem.scale * slope);
  }

  // Once the sums have all their heads and channels.
  DEVICE void store_gradient(Side side) const {
    const int sharers = this->sharers(side);
    if (!this->ends_head() || step.precedes_sharer(sharers)) return;
    EightSums grad[kPieces];
    with_sums(*this, [&](const float* first) {
      const float* const sums = first + (side * kChunk + this->thread / 4) * View::kSumsRow;
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        grad[piece] = reinterpret_cast<const EightSums&>(sums[piece_column(piece)]);
      }
    });
    if (args.l2norm) project(grad, side);
    char* const row = own_row(side ? args.grad_k : args.grad_q, step.head_of(sharers));
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const Eight rounded = Eight::of([&](int i) { return problem.scale * grad[piece][i]; });
      if (has_piece(piece)) rounded.store(row + 64 * piece);
    }
  }

 private:
  DEVICE float beta() const {
    const float given = decode(beta_, args.beta.dtype);
    return !args.beta.present ? 1.0f : args.beta_is_logit ? sigmoid(given) : given;
  }

  DEVICE bool has_piece(int piece) const {
    return has_row() && 32 * piece < static_cast<int>(args.key_dim);
  }

  // Of q or k, or zeros. Shared memory has only the step's slice.
  DEVICE Eight own(Side side, int piece) const {
    if (Variant::kSlices == 1) return at_offset<Eight>(shared.rows[side], View::own_piece(piece));
    const char* const row = own_row(side ? args.k : args.q, step.head_of(this->sharers(side)));
    return has_piece(piece) ? Eight::load(row + 64 * piece) : Eight{};
  }

  // Under the L2 norm, a row's gradient has no part along the row.
  DEVICE void project(EightSums (&grad)[kPieces], Side side) const {
    Eight given[kPieces];
    float dot = 0, squares = 0;
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      given[piece] = own(side, piece);
      if (32 * piece >= static_cast<int>(args.key_dim)) continue;  // Nothing wrote these sums.
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        dot += given[piece][i] * grad[piece][i], squares += given[piece][i] * given[piece][i];
      }
    }
    const float norm = reciprocal_norm(sum_over_lanes<4>(squares));
    const float along = sum_over_lanes<4>(dot) * norm * norm;
#pragma unroll
    for (int i = 0; i < 8 * kPieces; ++i) grad[i / 8][i % 8] -= along * given[i / 8][i % 8];
  }

  uint32_t beta_;
};

}  // namespace delta::backward
