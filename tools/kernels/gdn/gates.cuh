// Half a warp turns a chunk's gates into the factors that its products need.
#pragma once

#include "common/tile.cuh"
#include "delta/gate_math.cuh"
#include "gdn/traits.h"
#include "ptx/tma.cuh"
#include "scheduler/chunks.cuh"

namespace gdn {

// With c_i the product of the chunk's gates through token i. L2 normalisation is a scaling of
// the rows of Q and K, and is folded into these later.
struct Gates {
  // The Gram warps rely on this order.
  ColumnVector row_log;     // log2 c
  ColumnVector column_log;  // log2 (c / beta)
  ColumnVector key_read;    // c; going back, -c
  ColumnVector query_read;  // scale * c
  ColumnVector key_write;   // beta * c_last / c
  bool erases;              // the first gate is zero

  struct alignas(8) Step {
    float decay;        // c_last
    int32_t continues;  // from the state in the registers, as it is
  } step;
};

// Low enough that exp2 gives exactly zero, high enough that sums keep their precision.
constexpr float kLogFloor = -150.0f;

// Each lane takes four neighbouring tokens.
constexpr int kLaneTokens = 4;

DEVICE int first_own_token() { return ptx::opaque(lane_index()) % 16 * kLaneTokens; }

template <class Args>
DEVICE HeadDecay load_head_decay(const Args& args, uint32_t head) {
  const uint32_t a_log = load_float_bits(args.a_log, head);
  const uint32_t dt_bias = load_float_bits(args.dt_bias, head);
  return head_decay(decode(a_log, args.a_log.dtype), decode(dt_bias, args.dt_bias.dtype));
}

// One head's g or beta.
struct alignas(16) HeadGate {
  const char* start;  // null if absent
  uint32_t token_bytes;
  DType dtype;

  DEVICE const char* address(uint32_t token) const {
    return ptx::in_global_memory(start) + uint64_t{token} * token_bytes;
  }
};

struct HeadGates {
  HeadGate g, beta;
};

template <class Args>
DEVICE HeadGates find_head_gates(const Args& args, const GateInputs& inputs, uint32_t head) {
  auto find = [&](const GateView& gate, DType dtype) -> HeadGate {
    return {gate.data + uint64_t{head} * gate.head_bytes, gate.token_bytes, dtype};
  };
  return {find(inputs.g, args.g.dtype), find(inputs.beta, args.beta.dtype)};
}

struct RawGates {
  uint32_t g[kLaneTokens], beta[kLaneTokens];
};

// An absent gate is fp32 ones. Also starts fetching what the next call will load.
template <class Traits>
DEVICE RawGates load_gates(const HeadGates& head, const Chunk& chunk, int tokens_left) {
  constexpr int kAhead = 2 * kChunk;
  const int first = first_own_token(), last = chunk.token + chunk.length - 1;
  uint32_t tokens[kLaneTokens];
  for (int i = 0; i < kLaneTokens; ++i) tokens[i] = lesser(chunk.token + first + i, last);
  auto load = [&](uint32_t (&bits)[kLaneTokens], const HeadGate gate) {
    for (uint32_t& one : bits) one = ptx::to_bits(1.0f);
    if (!gate.start || chunk.length == 0) return;
    for (int i = 0; i < kLaneTokens; ++i) {
      const char* own = gate.address(tokens[i]);
      bits[i] = gate.dtype == DType::kFloat32 ? *reinterpret_cast<const uint32_t*>(own)
                                              : *reinterpret_cast<const uint16_t*>(own);
    }
    const bool forward = tokens_left - first >= kAhead + kLaneTokens;
    if (!forward && !((Traits::kJointSummary || Traits::kReverse) && tokens_left <= -kAhead))
      return;
    const int ahead = forward ? kAhead : -kAhead;
    for (const uint32_t token : tokens) ptx::prefetch_element(gate.address(token + ahead));
  };
  RawGates raw;
  load(raw.g, head.g);
  load(raw.beta, head.beta);
  return raw;
}

struct LaneGates {
  float logs[kLaneTokens], betas[kLaneTokens];  // The logarithms are to base 2.
};

template <class Args>
DEVICE LaneGates decode_gates(const RawGates& raw, const Args& args, const GateInputs& inputs,
                              const HeadDecay& head) {
  LaneGates gates;
  auto& [logs, betas] = gates;
  for (int i = 0; i < kLaneTokens; ++i) {
    logs[i] = decode(raw.g[i], args.g.dtype);
    betas[i] = decode(raw.beta[i], args.beta.dtype);
  }
  if (inputs.mode == kRawGate) {
    for (float& g : logs) g = log2_of_raw_gate(g, head);
  } else if (inputs.mode == kLogGate) {
    for (float& g : logs) g *= kLog2E;
  } else {
    for (float& g : logs) g = log2_near_one(g, g - 1.0f);
  }
  if (inputs.beta_is_logit) {
    for (float& beta : betas) beta = sigmoid(beta);
  }
  return gates;
}

// Inside a sequence, a reverse scan holds the state's gradient in multiples of the scale's
// mantissa. Where nothing decays, dO then joins it with no rounding.
DEVICE float gradient_unit(float scale) { return mantissa(scale); }

// Those of the state that a chunk gets, and of the one that it leaves.
struct Units {
  float before = 1.0f, after = 1.0f;
};

// Tokens past the chunk's end neither decay nor write. With no `gates` the half warp only keeps
// the other company.
template <class Traits>
DEVICE void compute_gates(Gates* gates, const LaunchPlan& plan, const Chunk& chunk, LaneGates own,
                          Units units = {}) {
  auto& [logs, betas] = own;
  const int first = first_own_token();
  float sum = 0.0f;
#pragma unroll
  for (int i = 0; i < kLaneTokens; ++i) {
    const bool inside = i < chunk.length - first;
    if (inside) sum += greater(logs[i], kLogFloor);
    else betas[i] = 0.0f;
    logs[i] = sum;
  }

  const float through = warp_running_sum<16>(sum);
  const float before = ptx::shuffle_up(through, 1);
  for (float& log : logs) log += first > 0 ? before : 0.0f;
  const float total = ptx::shuffle(logs[kLaneTokens - 1], lane_index() | 15);
  if (!gates) return;
  const bool back = goes_back<Traits>(chunk.pass);
  const float to_after = Traits::kReverse ? ptx::reciprocal(units.after) : 1.0f;
  const float scale = plan.scale * to_after;
#pragma unroll
  for (int i = 0; i < kLaneTokens; i += 2) {
    const float x = logs[i], y = logs[i + 1];
    const ptx::Float2 c{ptx::exp2(x), ptx::exp2(y)};
    gates->row_log.pair_from(first, i) = {x, y};
    gates->column_log.pair_from(first, i) = {x - ptx::log2(betas[i]), y - ptx::log2(betas[i + 1])};
    gates->key_read.pair_from(first, i) = back ? ptx::Float2{-c.x * to_after, -c.y * to_after} : c;
    gates->query_read.pair_from(first, i) = {scale * c.x, scale * c.y};
    gates->key_write.pair_from(first, i) = {units.before * betas[i] * ptx::exp2(total - x),
                                            units.before * betas[i + 1] * ptx::exp2(total - y)};
    if (i == 0 && first == 0) {
      gates->erases = c.x == 0.0f;
      const float change = units.before == units.after ? 1.0f : units.before * to_after;
      gates->step = {change * ptx::exp2(total), chunk.follows && (c.x != 0.0f || back)};
    }
  }
}

}  // namespace gdn
