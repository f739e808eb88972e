// Generated from tools/specs/norm.py. Do not edit.
#include "generated/norm_cpu_args.h"
#include "host/binding.h"
#include "host/ffi.h"
#include "norm/cpu/launch.h"

// A build that runs device code on the host overrides this.
#ifndef FFI_DEVICE
#define FFI_DEVICE kDLCPU
#endif

namespace gated_norm {

static DLDevice read_call(const TVMFFIAny* values, int32_t count, Args& args) {
  ffi::Unpacker unpack(values, count, 12);
  ffi::Dim tokens{"tokens"};
  ffi::Dim heads{"heads"};
  ffi::Dim size{"size"};
  ffi::Dim workspace_floats{"workspace_floats"};
  args.x = unpack.tensor(
      {"x", 0x7, "float32 or bfloat16 or float16", false, 1},
      {&tokens, &heads, &size});
  args.gate = unpack.tensor(
      {"gate", 0x7, "float32 or bfloat16 or float16", false, 1},
      {&tokens, &heads, &size});
  args.weight = unpack.tensor(
      {"weight", 0x7, "float32 or bfloat16 or float16", false, 0},
      {&size});
  args.output = unpack.tensor(
      {"output", 0x7, "float32 or bfloat16 or float16", true, 1},
      {&tokens, &heads, &size});
  args.grad_output = unpack.tensor(
      {"grad_output", 0x7, "float32 or bfloat16 or float16", true, 1},
      {&tokens, &heads, &size});
  args.grad_x = unpack.tensor(
      {"grad_x", 0x7, "float32 or bfloat16 or float16", true, 1},
      {&tokens, &heads, &size});
  args.grad_gate = unpack.tensor(
      {"grad_gate", 0x7, "float32 or bfloat16 or float16", true, 1},
      {&tokens, &heads, &size});
  args.grad_weight = unpack.tensor(
      {"grad_weight", 0x7, "float32 or bfloat16 or float16", true, 0},
      {&size});
  args.workspace = unpack.tensor(
      {"workspace", 0x1, "float32", true, 1},
      {&workspace_floats});
  args.eps = unpack.real("eps");
  args.silu = unpack.boolean("silu");
  args.threads = unpack.integer("threads");
  args.tokens = tokens.size;
  args.heads = heads.size;
  args.size = size.size;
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
  using Args = gated_norm::Args;
  static constexpr int kTensors = 9;
  static constexpr DType kLastDType = DType::kFloat32;
  static constexpr auto read = read_call;
  static void start(Args& args, DLDevice device) { launch(args, device); }
  static void*& address(Args& args, int position) {
    switch (position) {
      case 0: return args.x.data;
      case 1: return args.gate.data;
      case 2: return args.weight.data;
      case 3: return args.output.data;
      case 4: return args.grad_output.data;
      case 5: return args.grad_x.data;
      case 6: return args.grad_gate.data;
      case 7: return args.grad_weight.data;
      case 8: return args.workspace.data;
      default: ffi::fail("TypeError", "argument ", position, " is not a tensor");
    }
  }
};

FFI_EXPORT(bind) {
  return ffi::make_function<ffi::Binding<BoundModule>>(values, count, result);
}

FFI_EXPORT(match) { return ffi::make_function<ffi::Match>(values, count, result); }

}  // namespace gated_norm
