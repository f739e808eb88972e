// Generated from tools/kernels/gdn/gates.cuh. Do not edit.
// Half a warp turns a chunk's gates into the factors that its products need.
#pragma once

#include "common/tile.cuh"
#include "gdn/chunks.cuh"
#include "gdn/gate_math.cuh"
#include "ptx/tma.cuh"

namespace gdn {

// With c_i the product of the chunk's gates through token i. L2 normalisation is a scaling of
// the rows of Q and K, and is folded into these later.
struct Gates {
  // The Gram warps rely on this order.
  ColumnVector row_log;     // log2 c
  ColumnVector column_log;  // log2 (c / beta)
  ColumnVector key_read;    // c
  ColumnVector query_read;  // scale * c
  ColumnVector key_write;   // beta * c_last / c
  bool erases;              // the first gate is zero

  struct alignas(8) Step {
    float decay;        // c_last
    int32_t continues;  // from the state in the registers, as it is
  } step;
};

enum GateMode { kLinearGate, kLogGate, kRawGate };

// Low enough that exp2 gives exactly zero, high enough that sums keep their precision.
constexpr float kLogFloor = -150.0f;

// Each lane takes four neighbouring tokens.
constexpr int kLaneTokens = 4;

DEVICE int first_own_token() { return ptx::opaque(lane_index()) % 16 * kLaneTokens; }

struct RawGates {
  uint32_t g[kLaneTokens], beta[kLaneTokens];
  uint32_t a_log, dt_bias;
};

// Also starts fetching what the next call will load.
DEVICE void load_gate(uint32_t (&bits)[kLaneTokens], const GateView& gate, DType dtype,
                      const Chunk& chunk, int tokens_left) {
  constexpr int kAhead = 2 * kChunk;
  if (!gate.data || chunk.length == 0) return;
  const uint32_t first = first_own_token(), head = chunk.head, last = chunk.length - 1;
  const char* start = ptx::in_global_memory(gate.data) + uint64_t{head} * gate.head_bytes +
                      uint64_t{static_cast<uint32_t>(chunk.token)} * gate.token_bytes;
  auto address = [&](uint32_t token) { return start + uint64_t{token} * gate.token_bytes; };
  const char* own[kLaneTokens];
  for (int i = 0; i < kLaneTokens; ++i) own[i] = address(lesser(first + i, last));
  if (dtype == DType::kFloat32) {
    for (int i = 0; i < kLaneTokens; ++i) bits[i] = *reinterpret_cast<const uint32_t*>(own[i]);
  } else {
    for (int i = 0; i < kLaneTokens; ++i) bits[i] = *reinterpret_cast<const uint16_t*>(own[i]);
  }
  if (tokens_left >= static_cast<int>(first) + kAhead + kLaneTokens) {
    for (int i = 0; i < kLaneTokens; ++i) ptx::prefetch_element(address(first + kAhead + i));
  }
}

template <class Args>
DEVICE RawGates load_gates(const Args& args, const LaunchPlan& plan, const Chunk& chunk,
                           int tokens_left) {
  RawGates raw{};
  load_gate(raw.g, plan.g, args.g.dtype, chunk, tokens_left);
  load_gate(raw.beta, plan.beta, args.beta.dtype, chunk, tokens_left);
  if (args.gate_mode == kRawGate) {
    raw.a_log = load_float_bits(args.a_log, chunk.head);
    raw.dt_bias = load_float_bits(args.dt_bias, chunk.head);
  }
  return raw;
}

// Tokens past the chunk's end neither decay nor write. With no `gates` the half warp only keeps
// the other company.
template <class Args>
DEVICE void compute_gates(Gates* gates, const Args& args, const LaunchPlan& plan,
                          const Chunk& chunk, const RawGates& raw) {
  float logs[kLaneTokens], betas[kLaneTokens];
  for (int i = 0; i < kLaneTokens; ++i) {
    logs[i] = decode(raw.g[i], args.g.dtype);
    betas[i] = decode(raw.beta[i], args.beta.dtype);
  }
  if (args.gate_mode == kRawGate) {
    const float a_log = decode(raw.a_log, args.a_log.dtype);
    const float dt_bias = decode(raw.dt_bias, args.dt_bias.dtype);
    for (float& g : logs) g = log2_of_raw_gate(g, a_log, dt_bias);
  } else if (args.gate_mode == kLogGate) {
    for (float& g : logs) g *= kLog2E;
  } else {
    for (float& g : logs) g = log2_near_one(g, g - 1.0f);
  }
  if (args.beta_is_logit) {
    for (float& beta : betas) beta = sigmoid(beta);
  }
  const int first = first_own_token();
  float sum = 0.0f;
#pragma unroll
  for (int i = 0; i < kLaneTokens; ++i) {
    const bool inside = first + i < chunk.length;
    if (inside && plan.g.data) sum += greater(logs[i], kLogFloor);
    logs[i] = sum;
    betas[i] = inside ? (plan.beta.data ? betas[i] : 1.0f) : 0.0f;
  }

  const float through = warp_running_sum<16>(sum);
  const float before = ptx::shuffle_up(through, 1);
  for (float& log : logs) log += first > 0 ? before : 0.0f;
  const float total = ptx::shuffle(logs[kLaneTokens - 1], lane_index() | 15);
  if (!gates) return;
#pragma unroll
  for (int i = 0; i < kLaneTokens; i += 2) {
    const int pair = (first + i) / 2;
    const float x = logs[i], y = logs[i + 1];
    const ptx::Float2 c{ptx::exp2(x), ptx::exp2(y)};
    gates->row_log.pair(pair) = {x, y};
    gates->column_log.pair(pair) = {x - ptx::log2(betas[i]), y - ptx::log2(betas[i + 1])};
    gates->key_read.pair(pair) = c;
    gates->query_read.pair(pair) = {plan.scale * c.x, plan.scale * c.y};
    gates->key_write.pair(pair) = {betas[i] * ptx::exp2(total - x),
                                   betas[i + 1] * ptx::exp2(total - y)};
    if (i == 0 && first == 0) {
      gates->erases = c.x == 0.0f;
      gates->step = {ptx::exp2(total), chunk.follows && c.x != 0.0f};
    }
  }
}

}  // namespace gdn
