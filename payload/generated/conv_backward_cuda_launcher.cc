// Generated from tools/specs/conv.py. Do not edit.
#include "generated/conv_backward_cuda_args.h"
#include "host/binding.h"
#include "host/ffi.h"
#include "conv/backward/portable/launch.h"

// A build that runs device code on the host overrides this.
#ifndef FFI_DEVICE
#define FFI_DEVICE kDLCUDA
#endif

namespace conv::backward {

static DLDevice read_call(const TVMFFIAny* values, int32_t count, Args& args) {
  ffi::Unpacker unpack(values, count, 15);
  ffi::Dim tokens{"tokens"};
  ffi::Dim channels{"channels"};
  ffi::Dim width{"width"};
  ffi::Dim offsets{"offsets"};
  ffi::Dim sequences{"sequences"};
  ffi::Dim window{"window"};
  ffi::Dim workspace_floats{"workspace_floats"};
  args.x = unpack.tensor(
      {"x", 0x6, "bfloat16 or float16", false, 16},
      {&tokens, &channels});
  args.weight = unpack.tensor(
      {"weight", 0x7, "float32 or bfloat16 or float16", false, 0},
      {&channels, &width});
  args.bias = unpack.tensor(
      {"bias", 0x7, "float32 or bfloat16 or float16", true, 0},
      {&channels});
  args.cu_seqlens = unpack.tensor(
      {"cu_seqlens", 0x60, "int32 or int64", true, 0},
      {&offsets});
  sequences.bind("cu_seqlens", args.cu_seqlens.present ? offsets.size - 1 : 1);
  args.has_initial_state = unpack.tensor(
      {"has_initial_state", 0x80, "bool", true, 0},
      {&sequences});
  args.initial_state = unpack.tensor(
      {"initial_state", 0x7, "float32 or bfloat16 or float16", true, 0},
      {&sequences, &channels, &window});
  args.grad_output = unpack.tensor(
      {"grad_output", 0x6, "bfloat16 or float16", false, 16},
      {&tokens, &channels});
  args.grad_output_state = unpack.tensor(
      {"grad_output_state", 0x7, "float32 or bfloat16 or float16", true, 0},
      {&sequences, &channels, &window});
  args.grad_x = unpack.tensor(
      {"grad_x", 0x7, "float32 or bfloat16 or float16", false, 16},
      {&tokens, &channels});
  args.grad_weight = unpack.tensor(
      {"grad_weight", 0x7, "float32 or bfloat16 or float16", false, 0},
      {&channels, &width});
  args.grad_bias = unpack.tensor(
      {"grad_bias", 0x7, "float32 or bfloat16 or float16", true, 0},
      {&channels});
  args.grad_initial_state = unpack.tensor(
      {"grad_initial_state", 0x7, "float32 or bfloat16 or float16", true, 0},
      {&sequences, &channels, &window});
  args.workspace = unpack.tensor(
      {"workspace", 0x1, "float32", true, 16},
      {&workspace_floats});
  args.silu = unpack.boolean("silu");
  args.run_tokens = unpack.integer("run_tokens");
  args.tokens = tokens.size;
  args.channels = channels.size;
  args.width = width.size;
  args.offsets = offsets.size;
  args.sequences = sequences.size;
  args.window = window.size;
  args.workspace_floats = workspace_floats.size;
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
  using Args = conv::backward::Args;
  static constexpr int kTensors = 13;
  static constexpr DType kLastDType = DType::kFloat32;
  static constexpr auto read = read_call;
  static void start(Args& args, DLDevice device) { launch(args, device); }
  static void*& address(Args& args, int position) {
    switch (position) {
      case 0: return args.x.data;
      case 1: return args.weight.data;
      case 2: return args.bias.data;
      case 3: return args.cu_seqlens.data;
      case 4: return args.has_initial_state.data;
      case 5: return args.initial_state.data;
      case 6: return args.grad_output.data;
      case 7: return args.grad_output_state.data;
      case 8: return args.grad_x.data;
      case 9: return args.grad_weight.data;
      case 10: return args.grad_bias.data;
      case 11: return args.grad_initial_state.data;
      case 12: return args.workspace.data;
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

}  // namespace conv::backward
