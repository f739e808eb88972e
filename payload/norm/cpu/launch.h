// Generated from tools/kernels/norm/cpu/launch.h. Do not edit.
// The gated RMS norm on the CPU. The rows are divided by their count alone, so the count of threads
// does not change the bits.
#pragma once

#include <algorithm>
#include <cmath>
#include <memory>

#include "cpu/math.h"
#include "cpu/rows.h"
#include "cpu/threads.h"
#include "generated/norm_cpu_args.h"
#include "norm/checks.h"
#include "norm/terms.h"

namespace gated_norm {

using namespace cpu;

constexpr int64_t kMostTasks = 256, kLeastRows = 16;

// A task's rows in fp32.
enum Buffer { kX, kGate, kGradient, kWeightSums, kBuffers };

class Task {
 public:
  Task(const Args& args, const Floats* weight, Floats* buffers)
      : args_(args), weight_(weight), vectors_(vectors_for(args.size)), buffers_(buffers) {}

  Floats* buffer(Buffer which) const { return buffers_ + which * vectors_; }

  void take(int64_t index) const {
    const auto row = [&](const Tensor<3>& tensor) {
      return row_of(tensor, {index / args_.heads, index % args_.heads, 0}, args_.size);
    };
    Floats *x = buffer(kX), *g = buffer(kGate), *dy = buffer(kGradient);
    row(args_.x).load(x);
    row(args_.gate).load(g);
    Floats squares{}, products{};
    for (int i = 0; i < vectors_; ++i) squares += x[i] * x[i];
    const float r = 1 / sqrtf(sum_lanes(squares) / args_.size + static_cast<float>(args_.eps));
    if (args_.output.present) {
      for (int i = 0; i < vectors_; ++i) x[i] = r * x[i] * weight_[i] * gate(g[i]).value;
      return row(args_.output).store(x);
    }

    row(args_.grad_output).load(dy);
    for (int i = 0; i < vectors_; ++i) {
      const Gate<Floats> f = gate(g[i]);
      const Floats term = dy[i] * (r * x[i]);
      buffer(kWeightSums)[i] += term * f.value;
      g[i] = term * weight_[i] * f.slope;
      dy[i] *= weight_[i] * f.value;
      products += dy[i] * x[i];
    }
    const float mean = sum_lanes(products) / args_.size;
    for (int i = 0; i < vectors_; ++i) x[i] = input_gradient<Floats>(x[i], dy[i], r, mean);
    row(args_.grad_x).store(x);
    row(args_.grad_gate).store(g);
  }

 private:
  Gate<Floats> gate(Floats g) const { return {g, sigmoid(g), args_.silu}; }

  const Args& args_;
  const Floats* weight_;
  int vectors_;
  Floats* buffers_;
};

inline void launch(const Args& args, DLDevice) {
  const bool backward = check_pass(args);
  const int64_t rows = args.tokens * args.heads, vectors = vectors_for(args.size);
  const int64_t tasks = std::clamp<int64_t>(rows / kLeastRows, 1, kMostTasks);
  const std::unique_ptr<Floats[]> space(new Floats[(1 + tasks * kBuffers) * vectors]());
  Floats* const weight = space.get();
  const auto task = [&](int64_t index) {
    return Task(args, weight, weight + (1 + index * kBuffers) * vectors);
  };
  row_of(args.weight, {0}, args.size).load(weight);
  parallel_for(tasks, std::min(args.threads, tasks), [&](int64_t index) {
    const Task own = task(index);
    for (int64_t row = rows * index / tasks; row < rows * (index + 1) / tasks; ++row) own.take(row);
  });
  if (!backward) return;
  Floats* const total = task(0).buffer(kWeightSums);
  for (int64_t index = 1; index < tasks; ++index) {
    for (int i = 0; i < vectors; ++i) total[i] += task(index).buffer(kWeightSums)[i];
  }
  row_of(args.grad_weight, {0}, args.size).store(total);
}

}  // namespace gated_norm
