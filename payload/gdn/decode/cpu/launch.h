// Generated from tools/kernels/gdn/decode/cpu/launch.h. Do not edit.
// GDN decode on the CPU. It takes prefill's step, so the two give the same bits.
#pragma once

#include "delta/cpu/gate_math.h"
#include "delta/cpu/strip.h"
#include "generated/gdn_decode_cpu_args.h"

namespace gdn::decode_step {

using namespace delta::cpu;

// A sequence whose slot is outside the pool has zeros as its output, and writes no state.
inline void step_strip(const Args& args, int64_t sequence, const StripPlace& place) {
  auto in_pool = [&](int64_t slot) { return slot >= 0 && slot < args.slots; };
  auto values = [&](const Tensor<4>& tensor) {
    return row_of(tensor, {sequence, 0, place.head, place.first_channel}, place.channels);
  };
  auto keys = [&](const Tensor<4>& tensor) {
    const int64_t head = place.head / (args.heads / args.key_heads);
    return row_of(tensor, {sequence, 0, head, 0}, place.key_dim);
  };
  auto gate = [&](const Tensor<3>& tensor) {
    Floats value;
    row_of(tensor, {sequence, 0, place.head}, 1).load(&value);
    return value[0];
  };

  StripVector value = {}, output = {};
  const int64_t read_slot = integer_at(args.read_slots, sequence, sequence);
  if (!in_pool(read_slot)) return values(args.output).store(output);

  KeyVector query, key;
  load_normalised(query, keys(args.q), args.l2norm);
  load_normalised(key, keys(args.k), args.l2norm);
  values(args.v).load(value);
  const HeadDecay decay = load_head_decay(args.a_log, args.dt_bias, place.head);
  const float alpha = expf(decay.log_of_raw_gate(gate(args.a))), beta = sigmoid(gate(args.b));

  Strip strip(place);
  strip.load(args.state, read_slot);
  strip.recall(key);
  strip.step(alpha, beta, query, key, key, value, output);
  const float scale = args.scale;
  for (int i = 0; i < vectors_for(place.channels); ++i) output[i] *= scale;
  values(args.output).store(output);
  const int64_t write_slot = integer_at(args.write_slots, sequence, read_slot);
  if (in_pool(write_slot)) strip.store(args.state, write_slot);
}

inline void launch(const Args& args, DLDevice) {
  check_shapes(args, {args.key_heads});
  ffi::require(args.tokens == 1, "decode takes one token for each sequence, got ", args.tokens);
  for_each_strip(
      args, args.sequences, args.sequences,
      [&](int64_t sequence, const StripPlace& place) { step_strip(args, sequence, place); });
}

}  // namespace gdn::decode_step
