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
  DEVICE explicit Rows(const View& view) : View(view) {
    if (!args.beta.present || !has_row()) return;
    load_float_bits(beta_, args.beta.data, args.beta.dtype,
                    [&](int) { return own_entry(args.beta); });
  }

  // `weigh` takes the first column of a piece and its gradient, and applies the rule's write gate.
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
      weigh(piece, grad);
      if (sharers > 1) {
        EightSums& sums = reinterpret_cast<EightSums*>(
            sums_row(*this, 2, 0))[kWindowThreads * piece + this->thread];
        EightSums before = {};
        if (step.follows_sharer(sharers)) before = sums;
        for (int i = 0; i < 8; ++i) grad[i] += before[i];
        sums = grad;
        if (step.precedes_sharer(sharers)) continue;
      }
      Eight::of([&](int i) { return grad[i]; }).store(row + 64 * piece);
    }
  }

  // Once the thread's pieces of q and k have arrived. Returns the key's factor.
  DEVICE float store_factors() {
    if (args.l2norm) {
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        float squares[2] = {};
#pragma unroll
        for (int piece = 0; piece < kPieces; ++piece) {
          const Eight given = own(Side(side), piece);
          for (int i = 0; i < 8; ++i) squares[i % 2] += given[i] * given[i];
        }
        norms_[side] = reciprocal_norm(sum_over_lanes<4>(squares[0] + squares[1]));
      }
    }
    const float key = has_row() ? norms_[kKeys] * beta() : 0.0f;
    if (quarter() == 0) {
      of_token(shared.factors[kQueries], row_token()) = has_row() ? norms_[kQueries] : 0.0f;
      of_token(shared.factors[kKeys], row_token()) = key;
    }
    return key;
  }

  // It is x . r, whose terms do not cancel even where keys repeat.
  DEVICE void store_grad_beta() const {
    const Tensor<2>& grad = args.grad_beta;
    if (!grad.present || !has_row() || quarter() > 0 || !this->ends_head()) return;
    const float given = decode(beta_[0], args.beta.dtype);
    const float slope = args.beta_is_logit ? sigmoid(given) * sigmoid(-given) : 1;  // not 1 - beta
    store_float(grad.data, own_entry(grad), grad.dtype,
                problem.scale * slope * of_token(shared.diagonals[kKeys], row_token()));
  }

  // Once the sums have all their heads and channels.
  DEVICE void store_gradient(Side side) const {
    const int sharers = this->sharers(side);
    if (!this->ends_head() || step.precedes_sharer(sharers)) return;
    const float* const sums = sums_row(*this, side, this->thread / 4) + piece_column(0);
    EightSums grad[kPieces] = {};
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      if (has_piece(piece)) grad[piece] = reinterpret_cast<const EightSums&>(sums[32 * piece]);
    }
    if (args.l2norm) project(grad, side);
    char* const row = own_row(side ? args.grad_k : args.grad_q, step.head_of(sharers));
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const Eight rounded = Eight::of([&](int i) { return problem.scale * grad[piece][i]; });
      if (has_piece(piece)) rounded.store(row + 64 * piece);
    }
  }

 private:
  DEVICE int64_t own_entry(const Tensor<2>& gate) const {
    return (step.window.token + row_token()) * gate.stride[0] + step.head * gate.stride[1];
  }

  DEVICE float beta() const {
    const float given = decode(beta_[0], args.beta.dtype);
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
    float parts[2] = {};
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      given[piece] = own(side, piece);
      for (int i = 0; i < 8; ++i) parts[i % 2] += given[piece][i] * grad[piece][i];
    }
    const float along = sum_over_lanes<4>(parts[0] + parts[1]) * norms_[side] * norms_[side];
#pragma unroll
    for (int i = 0; i < 8 * kPieces; ++i) grad[i / 8][i % 8] -= along * given[i / 8][i % 8];
  }

  uint32_t beta_[1] = {};
  float norms_[2] = {1, 1};
};

}  // namespace delta::backward
