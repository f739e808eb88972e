// The tasks of the backward pass. For the pairs of a query and a key that meet:
//
//   P = exp(scale Q K^T - lse)          dV = P^T dO
//   delta = rowsum(dO * O) - d lse      dQ = dS K
//   dS = scale P * (dO V^T - delta)     dK = dS^T Q
//
// One kind of task keeps queries and the other keeps keys. Each computes P and dS for itself, so
// every gradient is summed by one thread in a fixed order.
#pragma once

#include <cfloat>

#include "attention/cpu/strip.h"
#include "cpu/math.h"
#include "cpu/matrix.h"
#include "generated/attention_backward_cpu_args.h"

namespace attention::backward {

using namespace attention::cpu;

// Takes Q K^T and dO V^T, and leaves P and dS in their places.
inline void differentiate(Floats& weight, Floats& slope, Floats lse, Floats delta, float scale) {
  const Floats exponent = (weight * scale - lse) * 1.4426950408889634f;
  // The rounding of a huge lse may leave it far below the highest score.
  weight = exp2(exponent > 0 ? Floats{} : exponent);
  slope = weight * (slope - delta) * scale;
}

// What both kinds have. `deltas` is [q_tokens, heads].
class Task {
 public:
  Task(const Args& args, const Sequence& sequence, int64_t kv_head, float* deltas)
      : args_(args),
        queries_(Side::queries(args, sequence, kv_head)),
        keys_(Side::keys(args, sequence, kv_head)),
        scale_(std::min<double>(args.scale, FLT_MAX)),
        deltas_(deltas) {}

 protected:
  float& delta_of(int64_t query) const {
    return deltas_[queries_.token(query) * args_.heads + queries_.head(query)];
  }

  float number_of(const Tensor<2>& tensor, int64_t query) const {
    Floats value;
    queries_.row_in(tensor, query).load(&value);
    return value[0];
  }

  static void load(Block& block, const Side& side, const Tensor<3>& tensor, int size, int64_t first,
                   int count) {
    block.load(count, size, [&](int i) { return side.row_in(tensor, first + i, size); });
  }

  const Args& args_;
  const Side queries_, keys_;
  const float scale_;

 private:
  float* const deltas_;
};

// Writes dQ and delta.
class QueryTask : Task {
 public:
  using Task::Task;

  void run(int64_t first_row) {
    const Strip strip(queries_, first_row, keys_);
    strip.load(q_, args_.q, args_.head_dim);
    strip.load(grad_output_, args_.grad_output, args_.value_dim);
    clear(grad_q_, args_.head_dim);
    Line lse = {}, delta = {};
    for (int row = 0; row < strip.rows(); ++row) {
      scalars(lse)[row] = number_of(args_.lse, first_row + row);
      scalars(delta)[row] = delta_of(first_row + row) = find_delta(first_row + row);
    }
    strip.for_each_block([&](int64_t first, int count) {
      Line weights[kBlockRows] = {}, slopes[kBlockRows] = {};
      load(block_, keys_, args_.v, args_.value_dim, first, count);
      block_.add_dots(slopes, grad_output_);
      load(block_, keys_, args_.k, args_.head_dim, first, count);
      block_.add_dots(weights, q_);
      for (int i = 0; i < count; ++i) {
        for (int v = 0; v < kVectors; ++v) {
          differentiate(weights[i][v], slopes[i][v], lse[v], delta[v], scale_);
        }
      }
      strip.mask(slopes, first, count, 0);
      block_.add_weighted(grad_q_, slopes);
    });
    strip.store(grad_q_, args_.grad_q, args_.head_dim);
  }

 private:
  float find_delta(int64_t query) const {
    Floats output[kRowVectors], grad[kRowVectors];
    queries_.row_in(args_.output, query, args_.value_dim).load(output);
    queries_.row_in(args_.grad_output, query, args_.value_dim).load(grad);
    return dot(output, grad, vectors_for(args_.value_dim)) - number_of(args_.grad_lse, query);
  }

  Line q_[kMaxHeadSize], grad_output_[kMaxHeadSize], grad_q_[kMaxHeadSize];
  Block block_;  // of K or V
};

// Reads delta, and writes dK and dV.
class KeyTask : Task {
 public:
  using Task::Task;

  void run(int64_t first_row) {
    const Strip strip(keys_, first_row, queries_);
    strip.load(k_, args_.k, args_.head_dim);
    strip.load(v_, args_.v, args_.value_dim);
    clear(grad_k_, args_.head_dim);
    clear(grad_v_, args_.value_dim);
    strip.for_each_block([&](int64_t first, int count) {
      Line weights[kBlockRows] = {}, slopes[kBlockRows] = {};
      load(q_, queries_, args_.q, args_.head_dim, first, count);
      q_.add_dots(weights, k_);
      load(grad_output_, queries_, args_.grad_output, args_.value_dim, first, count);
      grad_output_.add_dots(slopes, v_);
      for (int i = 0; i < count; ++i) {
        const Floats lse = Floats{} + number_of(args_.lse, first + i);
        const Floats delta = Floats{} + delta_of(first + i);
        for (int v = 0; v < kVectors; ++v) {
          differentiate(weights[i][v], slopes[i][v], lse, delta, scale_);
        }
      }
      strip.mask(weights, first, count, 0);
      strip.mask(slopes, first, count, 0);
      grad_output_.add_weighted(grad_v_, weights);
      q_.add_weighted(grad_k_, slopes);
    });
    strip.store(grad_k_, args_.grad_k, args_.head_dim);
    strip.store(grad_v_, args_.grad_v, args_.value_dim);
  }

 private:
  Line k_[kMaxHeadSize], v_[kMaxHeadSize], grad_k_[kMaxHeadSize], grad_v_[kMaxHeadSize];
  Block q_, grad_output_;
};

}  // namespace attention::backward
