// Generated from tools/kernels/conv/backward/portable/kernels.cu. Do not edit.
// The convolution's backward pass on every card. Each run leaves its sums of the filter's gradient
// in the workspace, as [runs, kSums, channels], and a second kernel adds them up.
#include "common/column_sums.cuh"
#include "conv/backward/walk.h"
#include "conv/portable/lanes.cuh"
#include "generated/conv_backward_cuda_args.h"
#include "generated/conv_backward_cuda_variant_types.h"

namespace conv::backward {

KERNEL(kBlockThreads, 4) conv_backward(GRID_CONSTANT BasicParameters<Args> p) {
  const Args& args = p.args;
  take_task<variant::Element>(
      p,
      [&](auto lanes, int sequence) {
        Walk<decltype(lanes), Args>(lanes, args).take_initial_state(sequence);
      },
      [&](auto lanes, int run, int from, int to) {
        Walk<decltype(lanes), Args> walk(lanes, args);
        walk.take_run(from, to);
        float* sums = static_cast<float*>(args.workspace.data) + run * args.channels * kSums;
#pragma unroll
        for (int i = 0; i < kSums; ++i) {
          const auto piece = Piece<float>::of([&](int j) { return walk.sums[i].of[j]; });
          piece.store(reinterpret_cast<char*>(sums + i * args.channels + lanes.first));
        }
      });
}

KERNEL(column_sums::kThreads, 2) conv_filter_gradient(GRID_CONSTANT BasicParameters<Args> p) {
  const Args& args = p.args;
  const int channels = args.channels;
  const auto* terms = static_cast<const float*>(args.workspace.data);
  column_sums::add_up(terms, p.grid.runs, kSums * channels, [&](int index, float sum) {
    const int channel = index % channels, tap = index / channels - (kMostTaps - args.width);
    const Tensor<2>& weight = args.grad_weight;
    const Tensor<1>& bias = args.grad_bias;
    if (tap >= 0 && tap < args.width) {
      store_float(weight.data, channel * weight.stride[0] + tap * weight.stride[1], weight.dtype,
                  sum);
    } else if (tap >= 0 && bias.present) {
      store_float(bias.data, channel * bias.stride[0], bias.dtype, sum);
    }
  });
}

}  // namespace conv::backward
