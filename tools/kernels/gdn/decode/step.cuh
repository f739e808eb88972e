// One token of the gated delta rule. The rows of a state do not depend on each other:
//
//     s = alpha s;   s += beta (v - s . k) k;   o = scale s . q
//
// So 16 lanes take kPasses rows and share nothing with the rest of their block. Only the state's
// address depends on a load, that of the slot. The other inputs are fetched while the slot is on
// its way, and worked on while the state is.
#pragma once

#include "delta/steps/row.cuh"
#include "gdn/decode/parameters.h"

namespace gdn::decode_step {

using namespace delta;

DEVICE char* address(const View& view, uint32_t sequence, uint32_t head) {
  return ptx::in_global_memory(view.data) + uint64_t{sequence} * view.stride +
         uint64_t{head} * view.head_stride;
}

// In straight-line code ptxas moves loads down to their first use, barriers or not, and the waits
// add up. It moves nothing into or out of a loop whose count it cannot see: `one` is 1.
template <class Loads>
DEVICE void issue_together(uint32_t one, Loads loads) {
  uint32_t left = one;
#pragma unroll 1
  do {
    loads();
    ptx::sync_warp();
  } while (--left != 0);
}

// The halves of an int64. A negative int32 reads as a slot past any pool.
struct Slot {
  uint32_t low, high = 0;

  DEVICE Slot(const Slots& slots, uint32_t sequence) : low(sequence) {
    const char* at = slots.data + uint64_t{sequence} * slots.stride;
    ptx::load_if<uint32_t>(low, at, slots.bytes != 0);
    ptx::load_if<uint32_t>(high, at + 4, slots.bytes == 8);
  }

  DEVICE bool below(uint32_t count) const { return high == 0 && low < count; }
};

// Loading and decoding are apart, and each width has its own register, so that no load waits.
struct LoadedGate {
  uint32_t wide = 0, narrow = 0;
  DType dtype;

  DEVICE LoadedGate(const GateInput& input, uint32_t sequence, uint32_t head) : dtype(input.dtype) {
    const char* at = address(input.view, sequence, head);
    ptx::load_if<uint32_t>(wide, at, dtype == DType::kFloat32);
    ptx::load_if<uint16_t>(narrow, at, dtype != DType::kFloat32);
  }

  DEVICE float value() const { return decode(wide | narrow, dtype); }
};

DEVICE float decay_of(const LoadedGate& a, const LoadedGate& a_log, const LoadedGate& dt_bias) {
  return ptx::exp2(log2_of_raw_gate(a.value(), head_decay(a_log.value(), dt_bias.value())));
}

// kDense: the state's rows are contiguous, follow each other and are aligned to 16 bytes.
template <class Element, class State, int kPasses, bool kDense>
DEVICE void step(const Parameters& p) {
  constexpr int kRun = sizeof(State) == 4 ? 4 : 8;
  constexpr uint32_t kBlocksPerHead = kHeadSize / (kPassRows * kPasses);
  const uint32_t block = ptx::block_index(), thread = ptx::thread_index();
  const uint32_t unit = block / kBlocksPerHead, sequence = divide(unit, p.by_heads);
  const Slot read(p.read, sequence), write(p.write, sequence);

  const uint32_t head = unit - sequence * p.heads, key_head = divide(head, p.by_group);
  const uint32_t lane = thread % kRowLanes;
  const uint32_t first_row = (block % kBlocksPerHead * kPassRows + thread / kRowLanes) * kPasses;
  const LoadedGate a(p.a, sequence, head), b(p.b, sequence, head);
  const LoadedGate a_log(p.a_log, 0, head), dt_bias(p.dt_bias, 0, head);
  RowPart<Element, kRun> stored_q, stored_k;
  stored_q.load(address(p.q, sequence, key_head), lane);
  stored_k.load(address(p.k, sequence, key_head), lane);
  struct alignas(kPasses * sizeof(Element)) Values {
    Element of[kPasses];
  };
  const uint32_t values_index = first_row / kPasses;
  const Values v = reinterpret_cast<const Values*>(address(p.v, sequence, head))[values_index];
  Values& output = reinterpret_cast<Values*>(address(p.output, sequence, head))[values_index];
  ptx::sync_warp();  // Or the loads above are moved below the branch.
  if (!read.below(p.slots)) {
    if (lane == 0) output = {};
    return;
  }

  const int64_t row_stride = kDense ? kHeadSize * sizeof(State) : p.state.row_stride;
  char* const rows = p.state.data + head * p.state.head_stride + first_row * row_stride;
  RowPart<State, kRun> stored[kPasses];
  issue_together(p.one, [&] {
    const char* source = ptx::in_global_memory(rows + read.low * p.state.slot_stride);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if constexpr (kDense) stored[pass].load(source + pass * row_stride, lane);
      else stored[pass].gather(source + pass * row_stride, lane, p.state.column_stride);
    }
  });

  Columns q, k;
  stored_q.widen(q);
  stored_k.widen(k);
  const float q_scale = p.scale * normaliser(q, p.l2norm), k_scale = normaliser(k, p.l2norm);
  const float alpha = decay_of(a, a_log, dt_bias), beta = sigmoid(b.value());
  // Multiplying by zero would not erase an infinity.
  if (alpha == 0.0f) {
    for (auto& part : stored) part = {};
  }

  Values o;
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    Columns s;
    stored[pass].widen(s);
    for (float& x : s) x *= alpha;
    const float value = ptx::unpack<Element>(v.of[pass].bits).x;
    const float update = update_for(value, dot(s, k), k_scale, beta);
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) s[i] = ptx::multiply_add(update, k[i], s[i]);
    stored[pass].narrow(s);
    o.of[pass].bits = ptx::pack<Element>(q_scale * dot(s, q), 0.0f);
  }

  if (lane == 0) output = o;
  if (!write.below(p.slots)) return;
  char* target = ptx::in_global_memory(rows + write.low * p.state.slot_stride);
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    if constexpr (kDense) stored[pass].store(target + pass * row_stride, lane);
    else stored[pass].scatter(target + pass * row_stride, lane, p.state.column_stride);
  }
}

}  // namespace gdn::decode_step
