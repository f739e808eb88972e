// Generated from tools/kernels/delta/cpu/steps.h. Do not edit.
// Several tokens a step on the CPU, each taken as decode takes it.
#pragma once

#include <optional>

#include "delta/cpu/token.h"
#include "delta/steps/checks.h"
#include "delta/steps/rounding.h"
#include "delta/steps/sequence.h"

namespace delta::cpu {

template <class Args>
void zero_outputs(const Args& args, int batch, int begin, int end, const StripPlace& strip) {
  const StripVector zeros = {};
  for (int token = begin; token < end && args.output.present; ++token) {
    values_of(args.output, batch, token, strip).store(zeros);
  }
}

// One step's states in the buffer, as a pool.
template <class Args>
Tensor<4> buffer_at(const Args& args, int position) {
  const auto& [data, stride, dtype, present] = args.buffer;
  char* const start = static_cast<char*>(data) + position * stride[1] * float_bytes(dtype);
  return {start, {stride[0], stride[2], stride[3], stride[4]}, dtype, present};
}

template <class Args, class Take>
void take_steps(const Args& args, int sequence, const StripPlace& where, Take take) {
  const steps::Place<Args> place(args, sequence);
  if (place.read_slot < 0 || place.length == 0) {
    return zero_outputs(args, place.batch, place.first, place.first + place.length, where);
  }
  Strip strip(where);
  strip.load(args.state, place.read_slot);
  std::optional<Strip> initial;
  if (args.parents.present) initial = strip;
  const auto store = [&](const Tensor<4>& pool, int slot, int position) {
    if (slot < 0) return;
    if (!args.seeds.present) return strip.store(pool, slot);
    const steps::Rounding rounding(integer_at(args.seeds, sequence, 0), position, pool.dtype);
    strip.store(pool, slot, [&](int channel, float* row) {
      const uint32_t index = where.head * args.value_dim + where.first_channel + channel;
      for (uint32_t column = 0, bits; column < args.key_dim; ++column) {
        std::memcpy(&bits, row + column, sizeof(bits));
        bits = rounding(bits, index, column);
        std::memcpy(row + column, &bits, sizeof(bits));
      }
    });
  };

  Drafts<Args> drafts(args, sequence, place.length);
  while (!drafts.done()) {
    const Step step = drafts.next();
    StripVector output = {};
    if (step.restarts) strip = *initial;
    if (step.token >= 0) {
      take(strip, output, Token<Args>{args, place.batch, place.first + step.token, where});
    }
    if (step.position < 0) continue;
    if (args.output.present) {
      values_of(args.output, place.batch, place.first + step.position, where).store(output);
    }
    store(args.buffer.present ? buffer_at(args, step.position) : args.state, place.slot_after(step),
          step.position);
  }
  store(args.state, place.final_slot(), drafts.count - 1);
}

// take(strip, output, token) is the family's rule.
template <class Args, class Take>
void run_steps(const Args& args, Take take) {
  using steps::start_of;
  const int64_t sequences = steps::check_tables(args);
  cpu::check_sizes(args, {args.key_heads});
  for_each_strip(args, sequences + args.starts.present, args.batch * args.tokens,
                 [&](int sequence, const StripPlace& where) {
                   if (sequence < sequences) return take_steps(args, sequence, where, take);
                   zero_outputs(args, 0, 0, start_of(args, 0), where);
                   zero_outputs(args, 0, start_of(args, sequences), args.tokens, where);
                 });
}

}  // namespace delta::cpu
