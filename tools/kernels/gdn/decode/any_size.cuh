// The step of gdn/decode/step.cuh for any head sizes and strides. Each lane has kAnySizePasses
// rows.
#pragma once

#include "delta/steps/wide_row.cuh"
#include "gdn/decode/step.cuh"

namespace gdn::decode_step {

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
    const float update = update_for(ptx::unpack<Element>(v.bits).x, s.dot(k), k_scale, beta);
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
