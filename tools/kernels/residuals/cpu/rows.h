// A thread's rows of one token, widened to fp32, and the arithmetic on them.
#pragma once

#include <cmath>

#include "cpu/matrix.h"
#include "cpu/rows.h"

namespace residuals::cpu {

using namespace ::cpu;

class WideRows : public Matrix {
 public:
  WideRows(int count, int width) : Matrix(count, width), width_(width) { clear(); }

  // Rows from `first` on become all that `tensor` has for a token.
  void load(int first, int count, const Tensor<3>& tensor, int64_t token) {
    for (int i = 0; i < count; ++i) row_of(tensor, {i, token, 0}, width_).load((*this)[first + i]);
  }

  float dot(const Floats* a, const Floats* b) const { return ::cpu::dot(a, b, vectors()); }

  void assign(Floats* to, float factor, const Floats* from) const {
    for (int i = 0, count = vectors(); i < count; ++i) to[i] = factor * from[i];
  }

  void add(Floats* to, float factor, const Floats* from) const {
    for (int i = 0, count = vectors(); i < count; ++i) to[i] += factor * from[i];
  }

 private:
  int width_;
};

inline float& float_in(const Tensor<2>& tensor, int64_t row, int64_t token) {
  return static_cast<float*>(tensor.data)[row * tensor.stride[0] + token * tensor.stride[1]];
}

}  // namespace residuals::cpu
