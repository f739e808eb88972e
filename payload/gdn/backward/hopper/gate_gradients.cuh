// Generated from tools/kernels/gdn/backward/hopper/gate_gradients.cuh. Do not edit.
// One warp turns a step's sums into the gradients of its gates. With g_t a linear gate, c the
// product of the gates before it and e that of those after it:
//
//   dg_t = c * (later tokens' reads of S, and <S, G>) + e * (earlier tokens' writes to G)
//          + (the pairs that lie across t) / g_t
//
// The first two are recurrences with no division. No term that lacks g_t is added and taken away
// again, but for the pairs, whose rounding is that of terms with a gate.
#pragma once

#include "gdn/backward/hopper/shared.cuh"

namespace gdn::backward {

// x -> times * x + plus
struct Affine {
  float times = 1.0f, plus = 0.0f;

  DEVICE Affine then(Affine next) const {
    return {times * next.times, plus * next.times + next.plus};
  }

  // The maps of all lower lanes in order, or going back, of all higher ones.
  template <bool kBack>
  DEVICE Affine of_lanes_before() const {
    const int lane = ptx::opaque(lane_index()), rank = kBack ? 31 - lane : lane;
    const auto before = [&](Affine map, int distance) {
      const int source = (kBack ? lane + distance : lane - distance) & 31;
      const Affine other{ptx::shuffle(map.times, source), ptx::shuffle(map.plus, source)};
      return rank >= distance ? other : Affine{};
    };
    Affine through = *this;
#pragma unroll 1
    for (int distance = 1; distance < 32; distance *= 2) {
      through = before(through, distance).then(through);
    }
    return before(through, 1);
  }
};

struct GateGradients {
  WindowStorage& shared;
  const WindowParameters& parameters;

  DEVICE Float4 own_sums(GateScratch::Sum sum) const {
    return own_tokens(own_scratch(parameters).sums[sum]);
  }

  DEVICE DecaySums* decay_sums() const {
    return ptx::in_global_memory(parameters.decay_sums) +
           ptx::block_index() * parameters.args.heads;
  }

  DEVICE static void store(const Tensor<2>& tensor, const Order& order, Float4 values) {
    const int first = kLaneTokens * ptx::opaque(lane_index());
    const int count = tensor.present ? lesser(order.length - first, kLaneTokens) : 0;
    int64_t index = (order.token + first) * tensor.stride[0] + order.head * tensor.stride[1];
#pragma unroll 1
    for (int i = 0; i < count; ++i, index += tensor.stride[0]) {
      store_float(tensor.data, index, tensor.dtype, values.of[0]);
      values = {{values.of[1], values.of[2], values.of[3]}};
    }
  }

  // The first two terms.
  DEVICE Float4 through_states(uint32_t n, const Float4& gates) const {
    const Float4 read = own_sums(GateScratch::kRead), written = own_sums(GateScratch::kWritten);
    const float states = sum_over_lanes<kRowWarps>(shared.state_sum(n, lane_index() % kRowWarps));
    Affine writes, reads;
#pragma unroll
    for (int i = 0, back = kLaneTokens - 1; i < kLaneTokens; ++i, --back) {
      writes = writes.then({gates.of[i], written.of[i]});
      reads = reads.then({gates.of[back], gates.of[back] * read.of[back]});
    }
    writes = writes.of_lanes_before<false>();
    reads = reads.of_lanes_before<true>();
    Affine earlier[kLaneTokens];
#pragma unroll
    for (int i = 0; i < kLaneTokens; ++i) {
      earlier[i] = writes;
      writes = writes.then({gates.of[i], written.of[i]});
    }
    Float4 grads;
#pragma unroll
    for (int i = kLaneTokens - 1; i >= 0; --i) {
      reads.plus += read.of[i];
      grads.of[i] =
          earlier[i].times * (reads.times * states + reads.plus) + reads.times * earlier[i].plus;
      reads = reads.then({gates.of[i], 0.0f});
    }
    return grads;
  }

  // By the linear gates if they were given so, and else by their natural logarithms.
  DEVICE Float4 differentiate(uint32_t n, const Float4& logs) const {
    Float4 gates;
    for (int i = 0; i < kLaneTokens; ++i) gates.of[i] = ptx::exp2(logs.of[i]);
    Float4 grads = through_states(n, gates);
    const Float4 pairs = own_sums(GateScratch::kPairs);
    const float all = pairs.of[3] + pairs.of[2] + pairs.of[1] + pairs.of[0];
    float across = Affine{1.0f, all}.of_lanes_before<true>().plus;
#pragma unroll
    for (int i = kLaneTokens - 1; i >= 0; --i) {
      across += pairs.of[i];
      const float by_gate = grads.of[i] + across * ptx::exp2(-greater(logs.of[i], kSoftFloor));
      const float by_log = gates.of[i] == 0.0f ? 0.0f : gates.of[i] * grads.of[i] + across;
      grads.of[i] = parameters.gates.mode == kLinearGate ? by_gate : by_log;
    }
    return grads;
  }

  DEVICE void finish(uint32_t n, const Order& order, GateScratch::Gates& gates) const {
    Float4 grads = own_sums(GateScratch::kBeta), slopes = own_tokens(gates.beta_slopes);
    for (int i = 0; i < kLaneTokens; ++i) grads.of[i] *= slopes.of[i];
    store(parameters.args.grad_beta, order, grads);

    const Float4 logs = own_tokens(gates.logs);
    grads = differentiate(n, logs);
    slopes = own_tokens(gates.gate_slopes);
    DecaySums own{};
#pragma unroll
    for (int i = 0; i < kLaneTokens; ++i) {
      // Where a gate erases, its slope may be infinite.
      const bool counts = kLaneTokens * lane_index() + i < order.length && grads.of[i] != 0.0f;
      own.a_log += counts ? grads.of[i] * logs.of[i] * (1 / kLog2E) : 0.0f;
      own.dt_bias += grads.of[i] = counts ? grads.of[i] * slopes.of[i] : 0.0f;
    }
    store(parameters.args.grad_g, order, grads);
    if (parameters.gates.mode != kRawGate) return;
    own = {sum_over_lanes(own.a_log), sum_over_lanes(own.dt_bias)};
    if (lane_index() != 0) return;
    decay_sums()[order.head].a_log += own.a_log;
    decay_sums()[order.head].dt_bias += own.dt_bias;
  }

  DEVICE void run() const {
#pragma unroll 1
    for (int head = lane_index(); head < parameters.args.heads; head += 32) decay_sums()[head] = {};
    ptx::sync_warp();
#pragma unroll 1
    for (uint32_t n = 0;; ++n) {
      const Order& order = shared.await(n);
      if (order.length == 0) return;
      shared.used[kValueGroup].wait(n);
      const uint32_t first = order.flags & Order::kNoPairs ? n - 1 : n;  // of this head's steps
      if (!(order.flags & Order::kOnlyPairs))
        finish(n, order, own_scratch(parameters).gates[first % kOrders]);
      shared.sums_read.arrive_warp(n);
    }
  }
};

}  // namespace gdn::backward
