// Generated from tools/specs/conv.py. Do not edit.
#include "generated/conv_cuda_args.h"
#include "host/binding.h"
#include "host/ffi.h"
#include "conv/portable/launch.h"

// A build that runs device code on the host overrides this.
#ifndef FFI_DEVICE
#define FFI_DEVICE kDLCUDA
#endif

namespace conv {

static DLDevice read_call(const TVMFFIAny* values, int32_t count, Args& args) {
  ffi::Unpacker unpack(values, count, 26);
  ffi::Dim tokens{"tokens"};
  ffi::Dim channels{"channels"};
  ffi::Dim width{"width"};
  ffi::Dim offsets{"offsets"};
  ffi::Dim sequences{"sequences"};
  ffi::Dim initial_slots{"initial_slots"};
  ffi::Dim state_length{"state_length"};
  ffi::Dim output_slots{"output_slots"};
  ffi::Dim checkpoint_slots{"checkpoint_slots"};
  ffi::Dim window{"window"};
  ffi::Dim checkpoint_starts{"checkpoint_starts"};
  ffi::Dim checkpoint_entries{"checkpoint_entries"};
  ffi::Dim buffer_slots{"buffer_slots"};
  ffi::Dim buffer_steps{"buffer_steps"};
  ffi::Dim parent_steps{"parent_steps"};
  ffi::Dim path_steps{"path_steps"};
  args.x = unpack.tensor(
      {"x", 0x6, "bfloat16 or float16", false, 16},
      {&tokens, &channels});
  args.weight = unpack.tensor(
      {"weight", 0x7, "float32 or bfloat16 or float16", false, 0},
      {&channels, &width});
  args.bias = unpack.tensor(
      {"bias", 0x7, "float32 or bfloat16 or float16", true, 0},
      {&channels});
  args.output = unpack.tensor(
      {"output", 0x6, "bfloat16 or float16", false, 16},
      {&tokens, &channels});
  args.cu_seqlens = unpack.tensor(
      {"cu_seqlens", 0x60, "int32 or int64", true, 0},
      {&offsets});
  sequences.bind("cu_seqlens", args.cu_seqlens.present ? offsets.size - 1 : 1);
  args.state_indices = unpack.tensor(
      {"state_indices", 0x60, "int32 or int64", true, 0},
      {&sequences});
  args.output_state_indices = unpack.tensor(
      {"output_state_indices", 0x60, "int32 or int64", true, 0},
      {&sequences});
  args.has_initial_state = unpack.tensor(
      {"has_initial_state", 0x80, "bool", true, 0},
      {&sequences});
  args.initial_state = unpack.tensor(
      {"initial_state", 0x7, "float32 or bfloat16 or float16", true, 0},
      {&initial_slots, &channels, &state_length});
  args.output_state = unpack.tensor(
      {"output_state", 0x7, "float32 or bfloat16 or float16", true, 0},
      {&output_slots, &channels, &state_length});
  args.checkpoints = unpack.tensor(
      {"checkpoints", 0x7, "float32 or bfloat16 or float16", true, 0},
      {&checkpoint_slots, &channels, &window});
  args.checkpoint_cu_starts = unpack.tensor(
      {"checkpoint_cu_starts", 0x60, "int32 or int64", true, 0},
      {&checkpoint_starts});
  args.checkpoint_state_indices = unpack.tensor(
      {"checkpoint_state_indices", 0x60, "int32 or int64", true, 0},
      {&checkpoint_entries});
  args.prefix_lens = unpack.tensor(
      {"prefix_lens", 0x60, "int32 or int64", true, 0},
      {&sequences});
  args.accepted = unpack.tensor(
      {"accepted", 0x60, "int32 or int64", true, 0},
      {&sequences});
  args.buffer = unpack.tensor(
      {"buffer", 0x7, "float32 or bfloat16 or float16", true, 0},
      {&buffer_slots, &buffer_steps, &channels, &window});
  args.buffer_rows = unpack.tensor(
      {"buffer_rows", 0x60, "int32 or int64", true, 0},
      {&sequences});
  args.parents = unpack.tensor(
      {"parents", 0x60, "int32 or int64", true, 0},
      {&sequences, &parent_steps});
  args.counts = unpack.tensor(
      {"counts", 0x60, "int32 or int64", true, 0},
      {&sequences});
  args.path = unpack.tensor(
      {"path", 0x60, "int32 or int64", true, 0},
      {&sequences, &path_steps});
  args.silu = unpack.boolean("silu");
  args.speculates = unpack.boolean("speculates");
  args.checkpoint_every = unpack.integer("checkpoint_every");
  args.write_empty = unpack.boolean("write_empty");
  args.null_slot = unpack.integer("null_slot");
  args.run_tokens = unpack.integer("run_tokens");
  args.tokens = tokens.size;
  args.channels = channels.size;
  args.width = width.size;
  args.offsets = offsets.size;
  args.sequences = sequences.size;
  args.initial_slots = initial_slots.size;
  args.state_length = state_length.size;
  args.output_slots = output_slots.size;
  args.checkpoint_slots = checkpoint_slots.size;
  args.window = window.size;
  args.checkpoint_starts = checkpoint_starts.size;
  args.checkpoint_entries = checkpoint_entries.size;
  args.buffer_slots = buffer_slots.size;
  args.buffer_steps = buffer_steps.size;
  args.parent_steps = parent_steps.size;
  args.path_steps = path_steps.size;
  return unpack.device(FFI_DEVICE);
}

FFI_EXPORT(run) {
  return ffi::guarded([&] {
    Args args;
    const DLDevice device = read_call(values, count, args);
    launch(args, device);
  });
}

struct BoundModule {
  using Args = conv::Args;
  static constexpr int kTensors = 20;
  static constexpr DType kLastDType = DType::kInt32;
  static constexpr auto read = read_call;
  static void start(Args& args, DLDevice device) { launch(args, device); }
  static void*& address(Args& args, int position) {
    switch (position) {
      case 0: return args.x.data;
      case 1: return args.weight.data;
      case 2: return args.bias.data;
      case 3: return args.output.data;
      case 4: return args.cu_seqlens.data;
      case 5: return args.state_indices.data;
      case 6: return args.output_state_indices.data;
      case 7: return args.has_initial_state.data;
      case 8: return args.initial_state.data;
      case 9: return args.output_state.data;
      case 10: return args.checkpoints.data;
      case 11: return args.checkpoint_cu_starts.data;
      case 12: return args.checkpoint_state_indices.data;
      case 13: return args.prefix_lens.data;
      case 14: return args.accepted.data;
      case 15: return args.buffer.data;
      case 16: return args.buffer_rows.data;
      case 17: return args.parents.data;
      case 18: return args.counts.data;
      case 19: return args.path.data;
      default: ffi::fail("TypeError", "argument ", position, " is not a tensor");
    }
  }
};

FFI_EXPORT(bind) {
  return ffi::make_function<ffi::Binding<BoundModule>>(values, count, result);
}

FFI_EXPORT(match) { return ffi::make_function<ffi::Match>(values, count, result); }

FFI_EXPORT(attach) {
  return ffi::guarded([&] {
    const auto cubin = ffi::Unpacker(values, count, 1).lasting_bytes("cubin");
    attach(cubin.data, cubin.size);
  });
}

}  // namespace conv
