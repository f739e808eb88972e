// The gated RMS norm on every card. In the backward pass each block leaves its sums of the weight's
// gradient in the workspace, as [blocks, size], and a second kernel adds them up.
#include "common/column_sums.cuh"
#include "generated/norm_cuda_variant_types.h"
#include "norm/portable/team.cuh"

namespace gated_norm {

template <int kThreads>
DEVICE void forward(const Parameters& p) {
  using Own = Team<variant::Element, kThreads>;
  using Columns = typename Own::Columns;
  const Own team(p);
  team.for_each_step([&](const typename Own::Row(&rows)[Own::kRows]) {
    Columns x[Own::kRows], g[Own::kRows];
    float squares[Own::kRows] = {};
#pragma unroll
    for (int n = 0; n < Own::kRows; ++n) {
      x[n] = team.load(p.args.x, rows[n]), g[n] = team.load(p.args.gate, rows[n]);
    }
#pragma unroll
    for (int n = 0; n < Own::kRows; ++n) {
      for (int i = 0; i < kLaneColumns; ++i) squares[n] += x[n][i] * x[n][i];
    }
    team.average(squares);
#pragma unroll
    for (int n = 0; n < Own::kRows; ++n) {
      const float r = ptx::rsqrt(squares[n] + p.eps);
      const Columns y = Columns::of(
          [&](int i) { return r * x[n][i] * team.weight[i] * team.gate(g[n][i]).value; });
      if (rows[n].exists) y.store(team.address(p.args.output, rows[n]));
    }
  });
}

template <int kThreads>
DEVICE void store_weight_sums(const Parameters& p, const float (&own)[kLaneColumns]) {
  auto& sums = ptx::shared_memory<Storage<kThreads>>().weight_sums;
  const uint32_t thread = ptx::thread_index(), lanes = 1u << p.team_bits;
  for (int i = 0; i < kLaneColumns; ++i) sums[thread][i] = own[i];
  ptx::sync_block();
  float* target = static_cast<float*>(p.args.workspace.data) + ptx::block_index() * p.args.size;
  for (uint32_t column = thread; column < p.args.size; column += kThreads) {
    float sum = 0.0f;
    for (uint32_t owner = column / kLaneColumns; owner < kThreads; owner += lanes) {
      sum += sums[owner][column % kLaneColumns];
    }
    ptx::in_global_memory(target)[column] = sum;
  }
}

template <int kThreads>
DEVICE void backward(const Parameters& p) {
  using Own = Team<variant::Element, kThreads>;
  using Columns = typename Own::Columns;
  const Own team(p);
  float weight_sums[kLaneColumns] = {};
  team.for_each_step([&](const typename Own::Row(&rows)[Own::kRows]) {
    Columns x[Own::kRows], g[Own::kRows], dy[Own::kRows];
#pragma unroll
    for (int n = 0; n < Own::kRows; ++n) {
      x[n] = team.load(p.args.x, rows[n]), g[n] = team.load(p.args.gate, rows[n]);
      dy[n] = team.load(p.args.grad_output, rows[n]);
    }
#pragma unroll
    for (int n = 0; n < Own::kRows; ++n) {
      float gated[kLaneColumns], sloped[kLaneColumns], means[2] = {};
#pragma unroll
      for (int i = 0; i < kLaneColumns; ++i) {
        const Gate<float> f = team.gate(g[n][i]);
        gated[i] = dy[n][i] * f.value, sloped[i] = dy[n][i] * f.slope;
        means[0] += x[n][i] * x[n][i];
        means[1] += gated[i] * team.weight[i] * x[n][i];
      }
      team.average(means);
      if (!rows[n].exists) continue;
      const float r = ptx::rsqrt(means[0] + p.eps);
#pragma unroll
      for (int i = 0; i < kLaneColumns; ++i) weight_sums[i] += gated[i] * (r * x[n][i]);
      Columns::of([&](int i) {
        return sloped[i] * (r * x[n][i]) * team.weight[i];
      }).store(team.address(p.args.grad_gate, rows[n]));
      Columns::of([&](int i) {
        return input_gradient(x[n][i], gated[i] * team.weight[i], r, means[1]);
      }).store(team.address(p.args.grad_x, rows[n]));
    }
  });
  store_weight_sums<kThreads>(p, weight_sums);
}

KERNEL(kNarrowThreads, 4) norm_forward(GRID_CONSTANT Parameters p) { forward<kNarrowThreads>(p); }
KERNEL(kWideThreads, 1) norm_forward_wide(GRID_CONSTANT Parameters p) { forward<kWideThreads>(p); }
KERNEL(kNarrowThreads, 3) norm_backward(GRID_CONSTANT Parameters p) { backward<kNarrowThreads>(p); }

KERNEL(kWideThreads, 1) norm_backward_wide(GRID_CONSTANT Parameters p) {
  backward<kWideThreads>(p);
}

KERNEL(column_sums::kThreads, 2) norm_weight_gradient(GRID_CONSTANT Parameters p) {
  const Tensor<1>& weight = p.args.grad_weight;
  const auto* terms = static_cast<const float*>(p.args.workspace.data);
  column_sums::add_up(terms, p.blocks, p.args.size, [&](int column, float sum) {
    store_float(weight.data, column * weight.stride[0], weight.dtype, sum);
  });
}

}  // namespace gated_norm
