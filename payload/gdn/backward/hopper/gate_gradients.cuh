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

  DEVICE const WindowSums& sums() const {
    return ptx::in_global_memory(parameters.sums)[ptx::block_index()];
  }

  DEVICE const WindowSums::Token& sums_of(int i) const {
    return sums().tokens[kLaneTokens * ptx::opaque(lane_index()) + i];
  }

  DEVICE DecaySums* decay_sums() const {
    return ptx::in_global_memory(parameters.decay_sums) +
           ptx::block_index() * parameters.args.heads;
  }

  DEVICE static void store(const Tensor<2>& tensor, const Order& order, int i, float value) {
    const int own = kLaneTokens * ptx::opaque(lane_index()) + i;
    if (!tensor.present || own >= order.length) return;
    const int64_t index = (order.token + own) * tensor.stride[0] + order.head * tensor.stride[1];
    store_float(tensor.data, index, tensor.dtype, value);
  }

  // By the linear gates if they were given so, and else by their natural logarithms.
  DEVICE void differentiate(float (&grads)[kLaneTokens], const float (&logs)[kLaneTokens]) const {
    Affine writes, reads, pairs;
#pragma unroll
    for (int i = 0, back = kLaneTokens - 1; i < kLaneTokens; ++i, --back) {
      const float gate = ptx::exp2(logs[back]);
      writes = writes.then({ptx::exp2(logs[i]), sums_of(i).written});
      reads = reads.then({gate, gate * sums_of(back).read});
      pairs.plus += sums_of(back).pairs;
    }
    writes = writes.of_lanes_before<false>();
    reads = reads.of_lanes_before<true>();
    pairs = pairs.of_lanes_before<true>();
    const float states = sum_over_lanes<kRowWarps>(sums().states[lane_index() % kRowWarps]);
    const bool linear = parameters.gates.mode == kLinearGate;

    float later_gates[kLaneTokens], later_reads[kLaneTokens];
#pragma unroll
    for (int i = kLaneTokens - 1; i >= 0; --i) {
      reads.plus += sums_of(i).read;
      later_gates[i] = reads.times;
      later_reads[i] = reads.times * states + reads.plus;
      reads = reads.then({ptx::exp2(logs[i]), 0.0f});
      pairs.plus += sums_of(i).pairs;
      grads[i] = linear ? pairs.plus * ptx::exp2(-greater(logs[i], kSoftFloor)) : pairs.plus;
    }
#pragma unroll
    for (int i = 0; i < kLaneTokens; ++i) {
      const float gate = ptx::exp2(logs[i]);
      const float own = writes.times * later_reads[i] + later_gates[i] * writes.plus;
      grads[i] = linear ? grads[i] + own : gate == 0.0f ? 0.0f : grads[i] + gate * own;
      writes = writes.then({gate, sums_of(i).written});
    }
  }

  // From the logarithms' gradients to those of the raw gates, A_log and dt_bias.
  DEVICE void undo_raw_gates(float (&grads)[kLaneTokens], const float (&logs)[kLaneTokens],
                             const WindowGates& given, int head) const {
    DecaySums own{};
#pragma unroll
    for (int i = 0; i < kLaneTokens; ++i) {
      const float raw = decode(given.raw.g[i], parameters.args.g.dtype) + given.decay.bias;
      const bool counts = i < given.inside && grads[i] != 0.0f;  // The rate may be infinite.
      own.a_log += counts ? grads[i] * logs[i] * (1 / kLog2E) : 0.0f;
      grads[i] = counts ? grads[i] * given.decay.rate * sigmoid(raw) : 0.0f;
      own.dt_bias += grads[i];
    }
    own = {sum_over_lanes(own.a_log), sum_over_lanes(own.dt_bias)};
    if (lane_index() != 0) return;
    decay_sums()[head].a_log += own.a_log;
    decay_sums()[head].dt_bias += own.dt_bias;
  }

  DEVICE void finish(const Order& order) const {
    const Args& args = parameters.args;
    const WindowGates given(parameters, order.token, order.length, order.head);
    const LaneGates gates = given.decode(parameters);
#pragma unroll
    for (int i = 0; i < kLaneTokens; ++i) {
      // 1 - beta would cancel near 1.
      const float slope = gates.betas[i] * sigmoid(-decode(given.raw.beta[i], args.beta.dtype));
      store(args.grad_beta, order, i,
            sums_of(i).beta * (parameters.gates.beta_is_logit ? slope : 1.0f));
    }
    float grads[kLaneTokens];
    differentiate(grads, gates.logs);
    if (parameters.gates.mode == kRawGate) undo_raw_gates(grads, gates.logs, given, order.head);
    for (int i = 0; i < kLaneTokens; ++i) store(args.grad_g, order, i, grads[i]);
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
      if (!(order.flags & Order::kOnlyPairs)) finish(order);
      shared.sums_read.arrive_warp(n);
    }
  }
};

}  // namespace gdn::backward
