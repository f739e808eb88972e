// Generated from tools/kernels/residuals/cpu/rows.h. Do not edit.
// A thread's rows of one token, widened to fp32, and the arithmetic on them.
#pragma once

#include <cmath>
#include <memory>

#include "cpu/rows.h"

namespace residuals::cpu {

using namespace ::cpu;

class WideRows {
 public:
  WideRows(int count, int width)
      : width_(width), vectors_(vectors_for(width)), data_(new Vector[count * vectors_]()) {}

  Floats* operator[](int row) { return &data_[row * vectors_].lanes; }

  // Rows from `first` on become all that `tensor` has for a token.
  void load(int first, int count, const Tensor<3>& tensor, int64_t token) {
    for (int i = 0; i < count; ++i) row_of(tensor, {i, token, 0}, width_).load((*this)[first + i]);
  }

  float dot(const Floats* a, const Floats* b) const {
    Floats sums[4] = {};
    int i = 0;
    for (; i + 4 <= vectors_; i += 4) {
#pragma GCC unroll 4
      for (int j = 0; j < 4; ++j) sums[j] += a[i + j] * b[i + j];
    }
    for (; i < vectors_; ++i) sums[0] += a[i] * b[i];
    return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }

  void assign(Floats* to, float factor, const Floats* from) const {
    for (int i = 0; i < vectors_; ++i) to[i] = factor * from[i];
  }

  void add(Floats* to, float factor, const Floats* from) const {
    for (int i = 0; i < vectors_; ++i) to[i] += factor * from[i];
  }

 private:
  struct Vector {
    Floats lanes;
  };

  int width_, vectors_;
  std::unique_ptr<Vector[]> data_;
};

inline float& float_in(const Tensor<2>& tensor, int64_t row, int64_t token) {
  return static_cast<float*>(tensor.data)[row * tensor.stride[0] + token * tensor.stride[1]];
}

}  // namespace residuals::cpu
