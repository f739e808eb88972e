// Generated from tools/kernels/gdn/decode/cpu/launch.h. Do not edit.
// GDN decode on the CPU. It takes prefill's step, so the two give the same bits.
#pragma once

#include "gdn/cpu/token.h"
#include "generated/gdn_decode_cpu_args.h"

namespace gdn::decode_step {

using namespace gdn::cpu;

// A sequence whose slot is outside the pool has zeros as its output, and writes no state.
inline void step_strip(const Args& args, int64_t sequence, const StripPlace& place) {
  auto in_pool = [&](int64_t slot) { return slot >= 0 && slot < args.slots; };
  const Row target = values_of(args.output, sequence, 0, place);
  StripVector output = {};
  const int64_t read_slot = integer_at(args.read_slots, sequence, sequence);
  if (!in_pool(read_slot)) return target.store(output);

  Strip strip(place);
  strip.load(args.state, read_slot);
  take_token<Args>(strip, output, {args, sequence, 0, place});
  target.store(output);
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
