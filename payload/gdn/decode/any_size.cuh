// Generated from tools/kernels/gdn/decode/any_size.cuh. Do not edit.
// The step of gdn/decode/step.cuh for any head sizes and strides. Lane l of 16 has columns l,
// l + 16 and so on of kAnySizePasses rows, and moves them element by element.
#pragma once

#include "gdn/decode/step.cuh"

namespace gdn::decode_step {

// A lane's columns of one row. Those past the head size are zeros.
struct WideRow {
  float at[kMostHeadSize / kRowLanes];

  template <class Format>
  DEVICE void load(const char* first, int64_t stride, uint32_t columns) {
#pragma unroll
    for (uint32_t i = 0; i < kMostHeadSize / kRowLanes; ++i) {
      const uint32_t bits =
          i < columns ? reinterpret_cast<const Format*>(first + i * stride)->bits : 0;
      if constexpr (sizeof(Format) == 4) at[i] = ptx::from_bits(bits);
      else at[i] = ptx::unpack<Format>(bits).x;
    }
  }

  template <class Format>
  DEVICE void store(char* first, int64_t stride, uint32_t columns) const {
#pragma unroll
    for (uint32_t i = 0; i < kMostHeadSize / kRowLanes; ++i) {
      if (i >= columns) break;
      Format& stored = *reinterpret_cast<Format*>(first + i * stride);
      if constexpr (sizeof(Format) == 4) stored.bits = ptx::to_bits(at[i]);
      else stored.bits = ptx::pack<Format>(at[i], 0.0f);
    }
  }

  DEVICE float dot(const WideRow& other) const {
    float sum = 0.0f;
#pragma unroll
    for (int i = 0; i < kMostHeadSize / kRowLanes; ++i) {
      sum = ptx::multiply_add(at[i], other.at[i], sum);
    }
    return sum_over_lanes<kRowLanes>(sum);
  }

  DEVICE float normaliser(bool l2norm) const { return l2norm ? reciprocal_norm(dot(*this)) : 1.0f; }
};

template <bool kStore, class Format>
DEVICE void move_as(WideRow& row, char* first, int64_t stride, uint32_t columns) {
  if constexpr (kStore) row.store<Format>(first, stride, columns);
  else row.load<Format>(first, stride, columns);
}

template <bool kStore>
DEVICE void move_wide_row(WideRow& row, char* first, const Pool& pool, uint32_t columns) {
  using namespace ptx;
  const int64_t stride = kRowLanes * pool.column_stride;
  if (pool.dtype == DType::kFloat32) move_as<kStore, Fp32>(row, first, stride, columns);
  else if (pool.dtype == DType::kBFloat16) move_as<kStore, Bf16>(row, first, stride, columns);
  else if (pool.dtype == DType::kFloat16) move_as<kStore, Fp16>(row, first, stride, columns);
  else if (pool.dtype == DType::kFloat8E4M3) move_as<kStore, E4m3>(row, first, stride, columns);
  else move_as<kStore, E5m2>(row, first, stride, columns);
}

template <class Element>
DEVICE void step_any_size(const Parameters& p) {
  constexpr uint32_t kBlockRows = kPassRows * kAnySizePasses;
  const uint32_t block = ptx::block_index(), thread = ptx::thread_index();
  const uint32_t blocks_per_head = p.value_dim / kBlockRows, unit = block / blocks_per_head;
  const uint32_t sequence = divide(unit, p.by_heads), head = unit - sequence * p.heads;
  const uint32_t lane = thread % kRowLanes, columns = p.key_dim / kRowLanes;
  const uint32_t first_row = block % blocks_per_head * kBlockRows + thread / kRowLanes;
  const Slot read(p.read, sequence), write(p.write, sequence);

  const LoadedGate a(p.a, sequence, head), b(p.b, sequence, head);
  const LoadedGate a_log(p.a_log, 0, head), dt_bias(p.dt_bias, 0, head);
  auto key_row = [&](const View& view) {
    WideRow row;
    row.load<Element>(address(view, sequence, divide(head, p.by_group)) + lane * sizeof(Element),
                      kRowLanes * sizeof(Element), columns);
    return row;
  };
  const WideRow q = key_row(p.q), k = key_row(p.k);
  const float q_scale = p.scale * q.normaliser(p.l2norm), k_scale = k.normaliser(p.l2norm);
  const float alpha = decay_of(a, a_log, dt_bias), beta = sigmoid(b.value());

#pragma unroll 1
  for (uint32_t row = first_row; row < first_row + kBlockRows; row += kPassRows) {
    Element& output = reinterpret_cast<Element*>(address(p.output, sequence, head))[row];
    if (!read.below(p.slots)) {
      if (lane == 0) output = {};
      continue;
    }
    char* const first = ptx::in_global_memory(p.state.data) + head * p.state.head_stride +
                        row * p.state.row_stride + lane * p.state.column_stride;
    const Element v = reinterpret_cast<const Element*>(address(p.v, sequence, head))[row];
    WideRow s;
    move_wide_row<false>(s, first + read.low * p.state.slot_stride, p.state, columns);
    for (float& x : s.at) x = alpha == 0.0f ? 0.0f : x * alpha;
    const float update = beta * k_scale * (ptx::unpack<Element>(v.bits).x - k_scale * s.dot(k));
#pragma unroll
    for (int i = 0; i < kMostHeadSize / kRowLanes; ++i) {
      s.at[i] = ptx::multiply_add(update, k.at[i], s.at[i]);
    }
    const float o = q_scale * s.dot(q);
    if (lane == 0) output.bits = ptx::pack<Element>(o, 0.0f);
    if (!write.below(p.slots)) continue;
    move_wide_row<true>(s, first + write.low * p.state.slot_stride, p.state, columns);
  }
}

}  // namespace gdn::decode_step
