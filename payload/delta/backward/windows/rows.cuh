// Generated from tools/kernels/delta/backward/windows/rows.cuh. Do not edit.
// The work on whole rows: the tokens' factors, and the gradients of q, k, v and beta. Four threads
// share a token.
#pragma once

#include "delta/backward/windows/products.cuh"
#include "delta/gate_math.cuh"

namespace delta::backward {

template <class Element, class Args>
struct Rows : StepView<Args> {
  using View = StepView<Args>;
  using View::problem, View::args, View::shared, View::step, View::factors;
  using Eight = Piece<Element>;

  DEVICE uint32_t own_row() const { return step.thread() / 4; }
  // Among the sums, a lane's neighbours have the rows that follow its own.
  DEVICE uint32_t own_token() const { return own_row() % 4 * kBlock + own_row() / 4; }
  DEVICE bool has_token() const { return static_cast<int>(own_token()) < step.length; }

  // Calls visit(a piece of the thread's row of q or k, its first channel). Four are in flight.
  template <class Visit>
  DEVICE void for_own_pieces(const Tensor<3>& tensor, int head, Visit visit) const {
    const char* const row = row_of(tensor, step.token + own_token(), head);
#pragma unroll 1
    for (int first = step.lane() % 4 * 8; first < args.key_dim && has_token(); first += kSlice) {
      Eight pieces[4] = {};
#pragma unroll
      for (int i = 0; i < 4 && args.l2norm; ++i) {
        if (first + 32 * i < args.key_dim) pieces[i] = Eight::load(row + 2 * (first + 32 * i));
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (first + 32 * i < args.key_dim) visit(pieces[i], first + 32 * i);
      }
    }
  }

  DEVICE float reciprocal_norm_of(const Tensor<3>& tensor, int head) const {
    float squares = 0;
    for_own_pieces(tensor, head, [&](const Eight& piece, int) {
      for (int i = 0; i < 8; ++i) squares += piece[i] * piece[i];
    });
    return reciprocal_norm(sum_over_lanes<4>(squares));
  }

  DEVICE uint32_t gate_bits(const Tensor<2>& gate) const {
    uint32_t bits[1] = {};
    const int64_t offset = (step.token + own_token()) * gate.stride[0] + step.head * gate.stride[1];
    if (gate.present && has_token())
      load_float_bits(bits, gate.data, gate.dtype, [&](int) { return offset; });
    return bits[0];
  }

  DEVICE void find_factors() const {
    const uint32_t bits = gate_bits(args.beta), token = own_token();
    float query = 1, norm = 1, beta = 1, slope = 1;
    if (args.l2norm) {
      query = reciprocal_norm_of(args.q, step.head_of(problem.q_sharers));
      norm = reciprocal_norm_of(args.k, step.head_of(problem.k_sharers));
    }
    if (args.beta.present) beta = decode(bits, args.beta.dtype);
    if (args.beta.present && args.beta_is_logit) {
      slope = sigmoid(beta) * sigmoid(-beta);  // 1 - beta would cancel.
      beta = sigmoid(beta);
    }
    if (step.lane() % 4 > 0) return;
    factors.query[token] = has_token() ? query : 0.0f;
    factors.key[token] = has_token() ? beta * norm : 0.0f;
    factors.norm[token] = norm, factors.beta[token] = beta, factors.beta_slope[token] = slope;
  }

  // It is x . r, whose terms do not cancel even where keys repeat.
  DEVICE void store_grad_beta() const {
    const Tensor<2>& grad = args.grad_beta;
    const int token = step.thread();
    if (!grad.present || token >= step.length || !this->ends_head()) return;
    const float own = shared.diagonals[1][token / kBlock].entries[token % kBlock][token % kBlock];
    store_float(grad.data, (step.token + token) * grad.stride[0] + step.head * grad.stride[1],
                grad.dtype, problem.scale * factors.beta_slope[token] * own);
  }

  // `weigh` takes a piece's place and its gradient, and applies the rule's write gate.
  template <class Weigh>
  DEVICE void store_grad_values(int panel, Weigh weigh) const {
    if (!this->ends_head()) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const PanelPiece piece(step, panel, half);
      if (!piece.exists(step, args.value_dim)) continue;
      const Eight x = at_offset<Eight>(shared.panels[panel % 2][kGradUpdates], piece.offset());
      float grad[8];
      for (int i = 0; i < 8; ++i) grad[i] = problem.scale * factors.beta[piece.token] * x[i];
      weigh(piece, grad);
      if (problem.v_sharers > 1) {
        float* const sums = this->sums() + 2 * kChunk * this->sums_row() +
                            piece.token * static_cast<int>(args.value_dim) + piece.column;
        if (step.follows_sharer(problem.v_sharers)) add_eight(grad, sums);
        for (int i = 0; i < 8; i += 4) {
          reinterpret_cast<Float4&>(sums[i]) = {{grad[i], grad[i + 1], grad[i + 2], grad[i + 3]}};
        }
        if (step.precedes_sharer(problem.v_sharers)) continue;
      }
      Eight::of([&](int i) {
        return grad[i];
      }).store(piece.in(args.grad_v, step, step.head_of(problem.v_sharers)));
    }
  }

  // Adds a lane's gradients of q or k to the block's sums. They are by the rows as given, as if
  // their norms were constants.
  DEVICE void add_to_sums(Sums& own, bool keys) const {
    const int sharers = keys ? problem.k_sharers : problem.q_sharers, row = this->sums_row();
    float* const first =
        this->sums() + (keys * kChunk + this->own_block()) * row + this->own_channel();
    const auto pair = [&](int t) -> ptx::Float2& {
      return reinterpret_cast<ptx::Float2&>(first[4 * t * row]);
    };
    ptx::Float2 before[kBlock] = {};
#pragma unroll
    for (int t = 0; t < kBlock && step.follows_sharer(sharers); ++t) before[t] = pair(t);
#pragma unroll
    for (int t = 0; t < kBlock; ++t) {
      const float factor = this->of_own_token(keys ? factors.key : factors.query, t);
      pair(t) = {before[t].x + factor * own.at(0, t), before[t].y + factor * own.at(1, t)};
    }
  }

  // Once the sums have all their heads and channels.
  DEVICE void store_gradient(bool keys) const {
    const int sharers = keys ? problem.k_sharers : problem.q_sharers, head = step.head_of(sharers);
    if (step.precedes_sharer(sharers)) return;
    const Tensor<3>& given = keys ? args.k : args.q;
    const float* const sums = this->sums() + (keys * kChunk + own_row()) * this->sums_row();
    float along = 0;
    if (args.l2norm) {
      for_own_pieces(given, head, [&](const Eight& piece, int channel) {
        float grad[8] = {};
        add_eight(grad, sums + channel);
        for (int i = 0; i < 8; ++i) along += piece[i] * grad[i];
      });
      const float norm = (keys ? factors.norm : factors.query)[own_token()];
      along = sum_over_lanes<4>(along) * norm * norm;
    }
    char* const row = row_of(keys ? args.grad_k : args.grad_q, step.token + own_token(), head);
    for_own_pieces(given, head, [&](const Eight& piece, int channel) {
      float grad[8];
      for (int i = 0; i < 8; ++i) grad[i] = -along * piece[i];
      add_eight(grad, sums + channel);
      Eight::of([&](int i) { return problem.scale * grad[i]; }).store(row + 2 * channel);
    });
  }

 private:
  DEVICE static void add_eight(float (&sums)[8], const float* terms) {
#pragma unroll
    for (int i = 0; i < 8; i += 4) {
      const Float4 four = reinterpret_cast<const Float4&>(terms[i]);
      for (int j = 0; j < 4; ++j) sums[i + j] += four.of[j];
    }
  }
};

}  // namespace delta::backward
