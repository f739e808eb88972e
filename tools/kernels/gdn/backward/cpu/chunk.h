// The gated delta rule and its gradients for one chunk of one head, in fp32.
//
// Tokens are rows. S is the state before the chunk and G the gradient of the state after it, both
// [K, V]. D_ij is the product of the gates after token j through token i, and 0 for i < j. c_i is
// the product through token i, and e_j = D_last,j. dO includes the scale. L(X) is the strictly
// lower triangle of D * X.
//
//   (1)  R  = V - diag(c) K S - L(K K^T) U              U  = diag(beta) R
//   (2)  S' = c_last S + K^T diag(e) U
//   (3)  dU = diag(e) K G + (D * Q K^T)^T dO - L(K K^T)^T dV          dV = diag(beta) dU
//   (4)  dQ = diag(c) dO S^T + Zq K                     Zq = D * dO U^T
//   (5)  dK = diag(e) U G^T - diag(c) dV S^T + Zq^T Q + (Zk + Zk^T) K          Zk = -L(dV U^T)
//   (6)  G' = c_last G + Q^T diag(c) dO - K^T diag(c) dV
//
// Gates are only ever multiplied, so any of them may be 0.
#pragma once

#include "delta/backward/cpu/chunk.h"

namespace gdn::backward {

using namespace delta::backward::cpu;
using delta::backward::cpu::kChunk;

// Past its sequence's end, alpha = 1 and beta = 0.
struct Chunk : ChunkRows {
  Chunk(int key_dim, int value_dim) : ChunkRows(key_dim, value_dim), u(kChunk, value_dim) {}

  float e(int j) const { return decay(kChunk - 1, j); }

  float alpha[kChunk], beta[kChunk];

  // From `advance`
  Matrix u, decay{kChunk, kChunk}, kk{kChunk, kChunk};
  float c[kChunk];

  // From `retreat`, which also adds to the inputs' gradients
  Floats grad_alpha[kChunk / kLanes], grad_beta[kChunk / kLanes];
};

// Carries a state forward through chunks, and its gradient back. It holds only scratch space.
class Rule {
 public:
  using Chunk = backward::Chunk;

  Rule(int key_dim, int value_dim)
      : keys_(vectors_for(key_dim)),
        values_(vectors_for(value_dim)),
        k_transposed_(key_dim, kChunk),
        u_transposed_(value_dim, kChunk),
        g_transposed_(value_dim, key_dim),
        key_rows_(kChunk, key_dim),
        value_rows_(kChunk, value_dim),
        dv_(kChunk, value_dim) {}

  // S becomes S'.
  void advance(Chunk& x, Matrix& state) {
    multiply_gates(x);
    transpose(k_transposed_, x.k.rows);
    multiply(x.kk, x.k.rows, k_transposed_);
    multiply(x.r, x.k.rows, state);
    for (int i = 0; i < kChunk; ++i) {  // (1)
      set_scaled(x.r[i], -x.c[i], x.r[i], values_);
      add_scaled(x.r[i], 1, x.v.rows[i], values_);
      for (int j = 0; j < i; ++j) add_scaled(x.r[i], -x.decay(i, j) * x.kk(i, j), x.u[j], values_);
      set_scaled(x.u[i], x.beta[i], x.r[i], values_);
      set_scaled(value_rows_[i], x.e(i), x.u[i], values_);
    }
    multiply(state, x.k.rows.transposed(), value_rows_, x.c[kChunk - 1]);  // (2)
  }

  // G becomes G'.
  void retreat(Chunk& x, Matrix& grad_state) {
    differentiate_values(x, grad_state);
    differentiate_across_ends(x, grad_state);
    differentiate_within(x);
    differentiate_gates(x);
    for (int i = 0; i < kChunk; ++i) {  // (6)
      set_scaled(value_rows_[i], x.c[i], x.grad_output[i], values_);
      set_scaled(dv_[i], -x.c[i], dv_[i], values_);
    }
    multiply(grad_state, x.q.rows.transposed(), value_rows_, x.c[kChunk - 1]);
    multiply(grad_state, x.k.rows.transposed(), dv_, 1);
  }

 private:
  static constexpr int kChunkVectors = kChunk / kLanes;

  static void multiply_gates(Chunk& x) {
    x.decay.clear();
    for (int i = 0; i < kChunk; ++i) {
      if (i > 0) set_scaled(x.decay[i], x.alpha[i], x.decay[i - 1], kChunkVectors);
      x.decay(i, i) = 1;
      x.c[i] = i > 0 ? x.alpha[i] * x.c[i - 1] : x.alpha[0];
    }
  }

  // (3), from the last token to the first. dbeta_j is dU_j . R_j.
  void differentiate_values(Chunk& x, const Matrix& grad_state) {
    transpose(k_transposed_, x.k.rows);
    multiply(qk_, x.q.rows, k_transposed_);
    multiply(dv_, x.k.rows, grad_state);
    for (int i = 0; i < kChunk; ++i) {
      set_scaled(dv_[i], x.e(i), dv_[i], values_);
      for (int j = 0; j < kChunkVectors; ++j) zq_[i][j] = x.decay[i][j] * qk_[i][j];
    }
    multiply(dv_, zq_.transposed(), x.grad_output, 1);
    for (int j = kChunk - 1; j >= 0; --j) {
      for (int i = kChunk - 1; i > j; --i) {
        add_scaled(dv_[j], -x.decay(i, j) * x.kk(i, j), dv_[i], values_);
      }
      scalars(x.grad_beta)[j] = dot(dv_[j], x.r[j], values_);
      set_scaled(dv_[j], x.beta[j], dv_[j], values_);
      add_scaled(x.v.grad[j], 1, dv_[j], values_);
    }
  }

  // The terms of (4) and (5) that hold S or G.
  void differentiate_across_ends(Chunk& x, const Matrix& grad_state) {
    multiply(key_rows_, x.grad_output, x.state);
    for (int i = 0; i < kChunk; ++i) {
      from_start_[i] = dot(x.q.rows[i], key_rows_[i], keys_);
      add_scaled(x.q.grad[i], x.c[i], key_rows_[i], keys_);
    }
    multiply(key_rows_, dv_, x.state);
    for (int i = 0; i < kChunk; ++i) {
      from_start_[i] -= dot(x.k.rows[i], key_rows_[i], keys_);
      add_scaled(x.k.grad[i], -x.c[i], key_rows_[i], keys_);
    }
    transpose(g_transposed_, grad_state);
    start_to_end_ = dot(x.state[0], g_transposed_[0], x.state.size());
    multiply(key_rows_, x.u, g_transposed_);
    for (int j = 0; j < kChunk; ++j) {
      scalars(to_end_)[j] = dot(x.k.rows[j], key_rows_[j], keys_);
      add_scaled(x.k.grad[j], x.e(j), key_rows_[j], keys_);
    }
  }

  // The terms of (4) and (5) that join two tokens of the chunk.
  void differentiate_within(Chunk& x) {
    transpose(u_transposed_, x.u);
    multiply(zq_, x.grad_output, u_transposed_);
    multiply(zk_, dv_, u_transposed_);
    for (int i = 0; i < kChunk; ++i) {
      for (int j = 0; j < kChunkVectors; ++j) {
        between_[i][j] = zq_[i][j] * qk_[i][j] - zk_[i][j] * x.kk[i][j];
        zq_[i][j] *= x.decay[i][j];
        zk_[i][j] *= -x.decay[i][j];
      }
      zk_(i, i) = 0;
      for (int j = 0; j < i; ++j) zk_(j, i) = zk_(i, j);
    }
    multiply(x.q.grad, zq_, x.k.rows, 1);
    multiply(x.k.grad, zq_.transposed(), x.q.rows, 1);
    multiply(x.k.grad, zk_, x.k.rows, 1);
  }

  // Gate t scales each path from a source before t (S, or a token's update) to a reader from t on
  // (a token, or G). Its gradient is the sum of those paths, each with its other gates. No path is
  // added only to be taken off again, so a head that forgets quickly keeps all its digits.
  void differentiate_gates(Chunk& x) {
    float from_start = start_to_end_;  // Like `to_end_`, it gathers the readers from t on.
    for (int t = kChunk - 1; t >= 0; --t) {
      from_start += from_start_[t];
      add_scaled(to_end_, 1, between_[t], kChunkVectors);
      const float before = t > 0 ? x.c[t - 1] : 1;
      float sum = before == 0 ? 0 : before * from_start;
      if (t > 0) sum += dot(x.decay[t - 1], to_end_, kChunkVectors);
      scalars(x.grad_alpha)[t] = sum;
      from_start *= x.alpha[t];
      set_scaled(to_end_, x.alpha[t], to_end_, kChunkVectors);
    }
  }

  int keys_, values_;  // vectors in a row
  Matrix k_transposed_, u_transposed_, g_transposed_, key_rows_, value_rows_, dv_;
  Matrix qk_{kChunk, kChunk}, zq_{kChunk, kChunk}, zk_{kChunk, kChunk};

  // The paths without their gates: S to G, S to token i, token j to G, and token j to token i.
  float start_to_end_, from_start_[kChunk];
  Floats to_end_[kChunkVectors];
  Matrix between_{kChunk, kChunk};
};

}  // namespace gdn::backward
