// Generated from tools/specs/residuals.py. Do not edit.
#include "generated/residuals_cuda_args.h"
#include "host/binding.h"
#include "host/ffi.h"
#include "residuals/portable/launch.h"

// A build that runs device code on the host overrides this.
#ifndef FFI_DEVICE
#define FFI_DEVICE kDLCUDA
#endif

namespace residuals {

static DLDevice read_call(const TVMFFIAny* values, int32_t count, Args& args) {
  ffi::Unpacker unpack(values, count, 21);
  ffi::Dim sources{"sources"};
  ffi::Dim tokens{"tokens"};
  ffi::Dim width{"width"};
  ffi::Dim query_count{"query_count"};
  ffi::Dim workspace_floats{"workspace_floats"};
  args.blocks = unpack.tensor(
      {"blocks", 0x7, "float32 or bfloat16 or float16", false, 16},
      {&sources, &tokens, &width});
  args.queries = unpack.tensor(
      {"queries", 0x7, "float32 or bfloat16 or float16", false, 16},
      {&query_count, &width});
  args.prior = unpack.tensor(
      {"prior", 0x7, "float32 or bfloat16 or float16", true, 16},
      {&query_count, &tokens, &width});
  args.grad_out = unpack.tensor(
      {"grad_out", 0x7, "float32 or bfloat16 or float16", true, 16},
      {&query_count, &tokens, &width});
  args.prior_lse = unpack.tensor(
      {"prior_lse", 0x1, "float32", true, 0},
      {&query_count, &tokens});
  args.grad_lse = unpack.tensor(
      {"grad_lse", 0x1, "float32", true, 0},
      {&query_count, &tokens});
  args.out = unpack.tensor(
      {"out", 0x7, "float32 or bfloat16 or float16", true, 16},
      {&query_count, &tokens, &width});
  args.lse = unpack.tensor(
      {"lse", 0x1, "float32", true, 0},
      {&query_count, &tokens});
  args.grad_blocks = unpack.tensor(
      {"grad_blocks", 0x7, "float32 or bfloat16 or float16", true, 16},
      {&sources, &tokens, &width});
  args.grad_queries = unpack.tensor(
      {"grad_queries", 0x7, "float32 or bfloat16 or float16", true, 16},
      {&query_count, &width});
  args.grad_prior = unpack.tensor(
      {"grad_prior", 0x7, "float32 or bfloat16 or float16", true, 16},
      {&query_count, &tokens, &width});
  args.grad_prior_lse = unpack.tensor(
      {"grad_prior_lse", 0x1, "float32", true, 0},
      {&query_count, &tokens});
  args.workspace = unpack.tensor(
      {"workspace", 0x1, "float32", true, 16},
      {&workspace_floats});
  args.eps = unpack.real("eps");
  args.team_warps = unpack.integer("team_warps");
  args.teams = unpack.integer("teams");
  args.stages = unpack.integer("stages");
  args.keep_queries = unpack.integer("keep_queries");
  args.few = unpack.integer("few");
  args.grid = unpack.integer("grid");
  args.shared_bytes = unpack.integer("shared_bytes");
  args.sources = sources.size;
  args.tokens = tokens.size;
  args.width = width.size;
  args.query_count = query_count.size;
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
  using Args = residuals::Args;
  static constexpr int kTensors = 13;
  static constexpr DType kLastDType = DType::kFloat32;
  static constexpr auto read = read_call;
  static void start(Args& args, DLDevice device) { launch(args, device); }
  static void*& address(Args& args, int position) {
    switch (position) {
      case 0: return args.blocks.data;
      case 1: return args.queries.data;
      case 2: return args.prior.data;
      case 3: return args.grad_out.data;
      case 4: return args.prior_lse.data;
      case 5: return args.grad_lse.data;
      case 6: return args.out.data;
      case 7: return args.lse.data;
      case 8: return args.grad_blocks.data;
      case 9: return args.grad_queries.data;
      case 10: return args.grad_prior.data;
      case 11: return args.grad_prior_lse.data;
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

}  // namespace residuals
