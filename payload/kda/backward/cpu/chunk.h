// Generated from tools/kernels/kda/backward/cpu/chunk.h. Do not edit.
// The delta rule with per-channel gates and its gradients, for one chunk of one head, in fp32.
//
// Tokens are rows. S is the state before the chunk and G the gradient of the state after it, both
// [K, V]. The erasers are E = b * K, and the writers W = diag(beta) K. Each is marked ~ where it
// has the gates between it and that state. A and P are the products of E and of Q with earlier
// writers, through the gates between the two, and P has its diagonal. dO includes the scale.
//
//   (1)  R = w * V - E~ S - A R              S' = diag(c_last) S + W~^T R
//   (2)  Y = W~ G + P^T dO - A^T Y           G' = diag(c_last) G + Q~^T dO - E~^T Y
//
// Y is the gradient of w * V. Gates are only ever multiplied, so any of them may be 0.
#pragma once

#include "delta/backward/cpu/chunk.h"

namespace kda::backward {

using namespace delta::backward::cpu;
using delta::backward::cpu::kChunk;

// A gate for each channel, and from `retreat` its gradient.
struct Gate {
  explicit Gate(int size) : rows(kChunk, size), grad(kChunk, size) {}

  Matrix rows, grad;
};

// Past its sequence's end, alpha = 1.
struct Chunk : ChunkRows {
  Chunk(int key_dim, int value_dim)
      : ChunkRows(key_dim, value_dim), alpha(key_dim), erase(key_dim), write(value_dim) {}

  Gate alpha, erase, write;
  Floats beta[kChunk / kLanes], grad_beta[kChunk / kLanes];
  Matrix a{kChunk, kChunk};  // from `advance`
};

// Carries a state forward through chunks, and its gradient back. It holds only scratch space.
class Rule {
 public:
  using Chunk = backward::Chunk;

  Rule(int key_dim, int value_dim)
      : keys_(vectors_for(key_dim)),
        values_(vectors_for(value_dim)),
        erasers_(kChunk, key_dim),
        writers_(kChunk, key_dim),
        decayed_(kChunk, key_dim),
        running_(kChunk, key_dim),
        c_(kChunk, key_dim),
        of_queries_(kChunk, key_dim),
        of_erasers_(kChunk, key_dim),
        of_writers_(kChunk, key_dim),
        y_(kChunk, value_dim),
        r_transposed_(value_dim, kChunk),
        g_transposed_(value_dim, key_dim) {}

  // S becomes S'.
  void advance(Chunk& x, Matrix& state) {
    form_operands(x);
    form_pairs(x.a, erasers_, x);
    multiply(x.r, times(erasers_, c_), state);
    for (int i = 0; i < kChunk; ++i) {
      for (int n = 0; n < values_; ++n) x.r[i][n] = x.write.rows[i][n] * x.v.rows[i][n] - x.r[i][n];
      for (int j = 0; j < i; ++j) add_scaled(x.r[i], -x.a(i, j), x.r[j], values_);
    }
    decay(state);
    multiply(state, running_.transposed(), x.r, 1);
  }

  // G becomes G'.
  void retreat(Chunk& x, Matrix& grad_state) {
    form_operands(x);
    form_pairs(p_, x.q.rows, x);
    multiply(y_, running_, grad_state);
    multiply(y_, p_.transposed(), x.grad_output, 1);
    for (int j = kChunk - 1; j >= 0; --j) {
      for (int i = kChunk - 1; i > j; --i) add_scaled(y_[j], -x.a(i, j), y_[i], values_);
      for (int n = 0; n < values_; ++n) {
        x.v.grad[j][n] += x.write.rows[j][n] * y_[j][n];
        x.write.grad[j][n] = x.v.rows[j][n] * y_[j][n];
      }
    }
    set_scaled(y_[0], -1, y_[0], y_.size());
    differentiate_keys(x, grad_state);
    decay(grad_state);
    multiply(grad_state, times(x.q.rows, c_).transposed(), x.grad_output, 1);
    multiply(grad_state, times(erasers_, c_).transposed(), y_, 1);
  }

 private:
  const Matrix& times(const Matrix& a, const Matrix& b) {
    for (int n = 0; n < a.size(); ++n) decayed_[0][n] = a[0][n] * b[0][n];
    return decayed_;
  }

  void decay(Matrix& state) const {
    for (int channel = 0; channel < state.rows(); ++channel) {
      set_scaled(state[channel], c_(kChunk - 1, channel), state[channel], values_);
    }
  }

  void form_operands(const Chunk& x) {
    for (int i = 0; i < kChunk; ++i) {
      for (int n = 0; n < keys_; ++n) {
        erasers_[i][n] = x.erase.rows[i][n] * x.k.rows[i][n];
        writers_[i][n] = scalars(x.beta)[i] * x.k.rows[i][n];
        c_[i][n] = i > 0 ? c_[i - 1][n] * x.alpha.rows[i][n] : x.alpha.rows[0][n];
      }
    }
  }

  // A or P, with a diagonal. It leaves W~ in `running_`.
  void form_pairs(Matrix& pairs, const Matrix& readers, const Chunk& x) {
    pairs.clear();
    for (int i = 0; i < kChunk; ++i) {
      for (int j = 0; j <= i; ++j) {
        Floats sum = {};
        for (int n = 0; n < keys_; ++n) {
          running_[j][n] = j < i ? running_[j][n] * x.alpha.rows[i][n] : writers_[i][n];
          sum += running_[j][n] * readers[i][n];
        }
        pairs(i, j) = sum_lanes(sum);
      }
    }
  }

  // With -Y in `y_`.
  void differentiate_keys(Chunk& x, const Matrix& grad_state) {
    transpose(g_transposed_, grad_state);
    transpose(r_transposed_, x.r);
    multiply(of_queries_, x.grad_output, x.state);
    multiply(of_erasers_, y_, x.state);
    multiply(of_writers_, x.r, g_transposed_);
    multiply(by_query_, x.grad_output, r_transposed_);
    multiply(by_eraser_, y_, r_transposed_);
    for (int n = 0; n < keys_; ++n) follow_paths(x, n);
    for (int i = 0; i < kChunk; ++i) {
      scalars(x.grad_beta)[i] = dot(x.k.rows[i], of_writers_[i], keys_);
      add_scaled(x.k.grad[i], scalars(x.beta)[i], of_writers_[i], keys_);
    }
  }

  // For one vector of channels. Gate t scales each path from a source before t (S, or a writer) to
  // a sink from t on (a query, an eraser, or G). Its gradient is the sum of those paths, each with
  // its other gates. So a channel that forgets quickly keeps all its digits.
  void follow_paths(Chunk& x, int n) {
    Floats from_state = {};
    for (int row = 0; row < x.state.rows(); ++row)
      from_state += x.state[row][n] * g_transposed_[row][n];
    for (int t = kChunk - 1; t >= 0; --t) {
      const Floats q = x.q.rows[t][n], e = erasers_[t][n], alpha = x.alpha.rows[t][n];
      from_state += q * of_queries_[t][n] + e * of_erasers_[t][n];
      Floats between = Floats{} + 1, of_query = {}, of_eraser = {}, of_gate = {};
      for (int j = t - 1; j >= 0; --j) {
        const Floats writer = between * writers_[j][n];
        const Floats paths = of_writers_[j][n] + by_query_(t, j) * q + by_eraser_(t, j) * e;
        between *= x.alpha.rows[j][n];
        of_query += by_query_(t, j) * writer;
        of_eraser += by_eraser_(t, j) * writer;
        of_gate += paths * writer;
        of_writers_[j][n] = paths * alpha;
      }
      of_eraser = alpha * (of_eraser + between * of_erasers_[t][n]);
      x.q.grad[t][n] +=
          alpha * (of_query + between * of_queries_[t][n]) + by_query_(t, t) * writers_[t][n];
      x.k.grad[t][n] += x.erase.rows[t][n] * of_eraser;
      x.erase.grad[t][n] = x.k.rows[t][n] * of_eraser;
      x.alpha.grad[t][n] = of_gate + between * from_state;
      of_writers_[t][n] += by_query_(t, t) * q;
      from_state *= alpha;
    }
  }

  int keys_, values_;  // vectors in a row
  Matrix erasers_, writers_, decayed_, running_, c_;
  Matrix of_queries_, of_erasers_, of_writers_;  // their gradients, at first through S or G alone
  Matrix y_, r_transposed_, g_transposed_;
  Matrix p_{kChunk, kChunk}, by_query_{kChunk, kChunk}, by_eraser_{kChunk, kChunk};
};

}  // namespace kda::backward
