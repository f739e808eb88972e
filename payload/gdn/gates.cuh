// Generated from tools/kernels/gdn/gates.cuh. Do not edit.
// One warp turns a chunk's gates into the factors that its products need.
#pragma once

#include "common/tile.cuh"
#include "gdn/chunks.cuh"
#include "ptx/tma.cuh"

namespace gdn {

// With c_i the product of the chunk's gates through token i. L2 normalisation is a scaling of
// the rows of Q and K, and is folded into these later.
struct Gates {
  ColumnVector log_decay;  // log2 c
  ColumnVector beta;
  ColumnVector key_read;    // c
  ColumnVector query_read;  // scale * c
  ColumnVector key_write;   // c_last / c
  float decay;              // c_last
  bool erases;              // the first gate is zero
};

enum GateMode { kLinearGate, kLogGate, kRawGate };

constexpr float kLog2E = 1.4426950408889634f;
// Low enough that exp2 gives exactly zero, high enough that sums keep their precision.
constexpr float kLogFloor = -150.0f;

DEVICE int64_t gate_offset(const Tensor<2>& gate, const Chunk& chunk, int token) {
  return (chunk.token + token) * gate.stride[0] + chunk.head * gate.stride[1];
}

DEVICE void prefetch_gate(const Tensor<2>& gate, const Chunk& chunk) {
  if (!gate.present) return;
  for (int token = lane_index(); token < chunk.length; token += 32) {
    const int64_t offset = gate_offset(gate, chunk, token) * element_bytes(gate.dtype);
    ptx::prefetch_element(static_cast<const char*>(gate.data) + offset);
  }
}

DEVICE float softplus(float x) {
  return greater(x, 0.0f) + ptx::log1p(ptx::exp2(lesser(x, -x) * kLog2E));
}

// Each lane takes two neighbouring tokens. Those past the chunk's end neither decay nor write.
template <class Args>
DEVICE void compute_gates(Gates& gates, const Args& args, const Chunk& chunk) {
  const int lane = lane_index();
  uint32_t g_bits[2] = {}, beta_bits[2] = {};
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const int token = 2 * lane + i;
    if (token >= chunk.length) continue;
    if (args.g.present) g_bits[i] = load_bits(args.g, gate_offset(args.g, chunk, token));
    if (args.beta.present) beta_bits[i] = load_bits(args.beta, gate_offset(args.beta, chunk, token));
  }
  float rate = 0.0f, bias = 0.0f;
  if (args.gate_mode == kRawGate) {
    const uint32_t a_log = load_bits(args.a_log, chunk.head * args.a_log.stride[0]);
    const uint32_t dt_bias = load_bits(args.dt_bias, chunk.head * args.dt_bias.stride[0]);
    rate = ptx::exp2(decode(a_log, args.a_log.dtype) * kLog2E);
    bias = decode(dt_bias, args.dt_bias.dtype);
  }

  float logs[2], betas[2];
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const bool inside = 2 * lane + i < chunk.length;
    float g = decode(g_bits[i], args.g.dtype);
    if (args.gate_mode == kRawGate) g = -rate * softplus(g + bias);
    g = args.gate_mode == kLinearGate ? ptx::log2(g) : g * kLog2E;
    logs[i] = inside && args.g.present ? greater(g, kLogFloor) : 0.0f;

    float beta = decode(beta_bits[i], args.beta.dtype);
    if (args.beta_is_logit) beta = ptx::reciprocal(1.0f + ptx::exp2(-beta * kLog2E));
    betas[i] = inside ? (args.beta.present ? beta : 1.0f) : 0.0f;
  }

  const float odd = warp_running_sum(logs[0] + logs[1]);
  const float before = ptx::shuffle_up(odd, 1);
  const float even = (lane > 0 ? before : 0.0f) + logs[0];
  const float total = ptx::shuffle(odd, 31);
  const ptx::Float2 c{ptx::exp2(even), ptx::exp2(odd)};
  const float scale = args.scale;
  gates.log_decay.pair(lane) = {even, odd};
  gates.beta.pair(lane) = {betas[0], betas[1]};
  gates.key_read.pair(lane) = c;
  gates.query_read.pair(lane) = {scale * c.x, scale * c.y};
  gates.key_write.pair(lane) = {ptx::exp2(total - even), ptx::exp2(total - odd)};
  if (lane == 0) {
    gates.decay = ptx::exp2(total);
    gates.erases = c.x == 0.0f;
  }
}

}  // namespace gdn
