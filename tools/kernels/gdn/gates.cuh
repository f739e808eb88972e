// One warp turns a chunk's gates into the factors that its products need.
#pragma once

#include "common/tile.cuh"
#include "gdn/chunks.cuh"
#include "ptx/tma.cuh"

namespace gdn {

// With c_i the product of the chunk's gates through token i. L2 normalisation is a scaling of
// the rows of Q and K, and is folded into these later.
struct Gates {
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

constexpr float kLog2E = 1.4426950408889634f;
// Low enough that exp2 gives exactly zero, high enough that sums keep their precision.
constexpr float kLogFloor = -150.0f;

// Each lane takes two neighbouring tokens.
struct RawGates {
  uint32_t g[2], beta[2];
};

DEVICE void load_gate(uint32_t (&bits)[2], const GateView& gate, DType dtype, const Chunk& chunk,
                      int tokens_left) {
  constexpr int kAhead = 2 * kChunk;
  if (!gate.data) return;
  const uint32_t first = 2 * lane_index(), head = chunk.head;
  const char* at = gate.data + uint64_t{head} * gate.head_bytes +
                   uint64_t{chunk.token + first} * gate.token_bytes;
  const char* addresses[2] = {at, at + gate.token_bytes};
  const int length = chunk.length - first, ahead = tokens_left - first - kAhead;
  if (dtype == DType::kFloat32) {
    for (int i = 0; i < 2; ++i) ptx::load_if<uint32_t>(bits[i], addresses[i], i < length);
  } else {
    for (int i = 0; i < 2; ++i) ptx::load_if<uint16_t>(bits[i], addresses[i], i < length);
  }
  for (int i = 0; i < 2; ++i) {
    if (i < ahead) ptx::prefetch_element(addresses[i] + uint64_t{kAhead} * gate.token_bytes);
  }
}

template <class Args>
DEVICE RawGates load_gates(const Args& args, const LaunchPlan& plan, const Chunk& chunk,
                           int tokens_left) {
  RawGates raw{};
  load_gate(raw.g, plan.g, args.g.dtype, chunk, tokens_left);
  load_gate(raw.beta, plan.beta, args.beta.dtype, chunk, tokens_left);
  return raw;
}

// log2(x), given x - 1 as well. The hardware's absolute error near 1 would add up over the
// thousands of tokens that such a gate remembers.
DEVICE float log2_near_one(float x, float excess) {
  const float series = excess * (kLog2E + excess * (-kLog2E / 2 + excess * (kLog2E / 3)));
  return excess * excess < 0x1p-12f ? series : ptx::log2(x);
}

// log2(1 + 2^x)
DEVICE float softplus2(float x) {
  const float small = ptx::exp2(lesser(x, -x));
  return greater(x, 0.0f) + log2_near_one(1.0f + small, small);
}

// Tokens past the chunk's end neither decay nor write.
template <class Args>
DEVICE void compute_gates(Gates& gates, const Args& args, const LaunchPlan& plan,
                          const Chunk& chunk, const RawGates& raw) {
  const int lane = lane_index();
  float logs[2] = {decode(raw.g[0], args.g.dtype), decode(raw.g[1], args.g.dtype)};
  const int mode = args.gate_mode;
  if (mode == kRawGate) {
    const float rate = ptx::exp2(load_float(args.a_log, chunk.head) * kLog2E);
    const float bias = load_float(args.dt_bias, chunk.head);
    for (float& g : logs) g = -rate * softplus2((g + bias) * kLog2E);
  } else {
    for (float& g : logs) g = mode == kLogGate ? g * kLog2E : log2_near_one(g, g - 1.0f);
  }
  float betas[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const bool inside = 2 * lane + i < chunk.length;
    logs[i] = inside && plan.g.data ? greater(logs[i], kLogFloor) : 0.0f;
    float beta = decode(raw.beta[i], args.beta.dtype);
    if (args.beta_is_logit) beta = ptx::reciprocal(1.0f + ptx::exp2(-beta * kLog2E));
    betas[i] = inside ? (plan.beta.data ? beta : 1.0f) : 0.0f;
  }

  const float odd = warp_running_sum(logs[0] + logs[1]);
  const float before = ptx::shuffle_up(odd, 1);
  const float even = (lane > 0 ? before : 0.0f) + logs[0];
  const float total = ptx::shuffle(odd, 31);
  const ptx::Float2 c{ptx::exp2(even), ptx::exp2(odd)};
  gates.row_log.pair(lane) = {even, odd};
  gates.column_log.pair(lane) = {even - ptx::log2(betas[0]), odd - ptx::log2(betas[1])};
  gates.key_read.pair(lane) = c;
  gates.query_read.pair(lane) = {plan.scale * c.x, plan.scale * c.y};
  gates.key_write.pair(lane) = {betas[0] * ptx::exp2(total - even),
                                betas[1] * ptx::exp2(total - odd)};
  if (lane == 0) {
    gates.erases = c.x == 0.0f;
    gates.step = {ptx::exp2(total), chunk.follows && c.x != 0.0f};
  }
}

}  // namespace gdn
