// Generated from tools/specs/attention.py. Do not edit.
#include "generated/attention_backward_portable_args.h"
#include "host/binding.h"
#include "host/ffi.h"
#include "attention/backward/portable/launch.h"

// A build that runs device code on the host overrides this.
#ifndef FFI_DEVICE
#define FFI_DEVICE kDLCUDA
#endif

namespace attention {

static DLDevice read_call(const TVMFFIAny* values, int32_t count, Args& args) {
  ffi::Unpacker unpack(values, count, 21);
  ffi::Dim q_tokens{"q_tokens"};
  ffi::Dim heads{"heads"};
  ffi::Dim head_dim{"head_dim"};
  ffi::Dim k_tokens{"k_tokens"};
  ffi::Dim kv_heads{"kv_heads"};
  ffi::Dim value_dim{"value_dim"};
  ffi::Dim offsets{"offsets"};
  ffi::Dim workspace_bytes{"workspace_bytes"};
  ffi::Dim sequences{"sequences"};
  args.q = unpack.tensor(
      {"q", 0x7, "float32 or bfloat16 or float16", false, 16},
      {&q_tokens, &heads, &head_dim});
  args.k = unpack.tensor(
      {"k", 0x7, "float32 or bfloat16 or float16", false, 16},
      {&k_tokens, &kv_heads, &head_dim});
  args.v = unpack.tensor(
      {"v", 0x7, "float32 or bfloat16 or float16", false, 16},
      {&k_tokens, &kv_heads, &value_dim});
  args.cu_seqlens_q = unpack.tensor(
      {"cu_seqlens_q", 0x60, "int32 or int64", true, 0},
      {&offsets});
  sequences.bind("cu_seqlens_q", args.cu_seqlens_q.present ? offsets.size - 1 : 1);
  args.cu_seqlens_k = unpack.tensor(
      {"cu_seqlens_k", 0x60, "int32 or int64", true, 0},
      {&offsets});
  args.output = unpack.tensor(
      {"output", 0x7, "float32 or bfloat16 or float16", false, 16},
      {&q_tokens, &heads, &value_dim});
  args.lse = unpack.tensor(
      {"lse", 0x1, "float32", false, 0},
      {&q_tokens, &heads});
  args.grad_output = unpack.tensor(
      {"grad_output", 0x7, "float32 or bfloat16 or float16", false, 16},
      {&q_tokens, &heads, &value_dim});
  args.grad_lse = unpack.tensor(
      {"grad_lse", 0x1, "float32", false, 0},
      {&q_tokens, &heads});
  args.grad_q = unpack.tensor(
      {"grad_q", 0x7, "float32 or bfloat16 or float16", false, 16},
      {&q_tokens, &heads, &head_dim});
  args.grad_k = unpack.tensor(
      {"grad_k", 0x7, "float32 or bfloat16 or float16", false, 16},
      {&k_tokens, &kv_heads, &head_dim});
  args.grad_v = unpack.tensor(
      {"grad_v", 0x7, "float32 or bfloat16 or float16", false, 16},
      {&k_tokens, &kv_heads, &value_dim});
  args.workspace = unpack.tensor(
      {"workspace", 0x100, "uint8", true, 16},
      {&workspace_bytes});
  args.scale = unpack.real("scale");
  args.keys_before = unpack.integer("keys_before");
  args.keys_after = unpack.integer("keys_after");
  args.blocks = unpack.integer("blocks");
  args.section_bytes = unpack.integer("section_bytes");
  args.section_jobs = unpack.integer("section_jobs");
  args.head_parts = unpack.integer("head_parts");
  args.one_pass = unpack.boolean("one_pass");
  args.q_tokens = q_tokens.size;
  args.heads = heads.size;
  args.head_dim = head_dim.size;
  args.k_tokens = k_tokens.size;
  args.kv_heads = kv_heads.size;
  args.value_dim = value_dim.size;
  args.offsets = offsets.size;
  args.workspace_bytes = workspace_bytes.size;
  args.sequences = sequences.size;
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
  using Args = attention::Args;
  static constexpr int kTensors = 13;
  static constexpr DType kLastDType = DType::kUInt8;
  static constexpr auto read = read_call;
  static void start(Args& args, DLDevice device) { launch(args, device); }
  static void*& address(Args& args, int position) {
    switch (position) {
      case 0: return args.q.data;
      case 1: return args.k.data;
      case 2: return args.v.data;
      case 3: return args.cu_seqlens_q.data;
      case 4: return args.cu_seqlens_k.data;
      case 5: return args.output.data;
      case 6: return args.lse.data;
      case 7: return args.grad_output.data;
      case 8: return args.grad_lse.data;
      case 9: return args.grad_q.data;
      case 10: return args.grad_k.data;
      case 11: return args.grad_v.data;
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

}  // namespace attention
