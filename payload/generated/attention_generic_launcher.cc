// Generated from tools/specs/attention.py. Do not edit.
#include "generated/attention_generic_args.h"
#include "host/binding.h"
#include "host/ffi.h"
#include "attention/portable/launch.h"

// A build that runs device code on the host overrides this.
#ifndef FFI_DEVICE
#define FFI_DEVICE kDLCUDA
#endif

namespace attention {

static DLDevice read_call(const TVMFFIAny* values, int32_t count, Args& args) {
  ffi::Unpacker unpack(values, count, 20);
  ffi::Dim q_tokens{"q_tokens"};
  ffi::Dim heads{"heads"};
  ffi::Dim head_dim{"head_dim"};
  ffi::Dim k_tokens{"k_tokens"};
  ffi::Dim kv_heads{"kv_heads"};
  ffi::Dim value_dim{"value_dim"};
  ffi::Dim pages{"pages"};
  ffi::Dim page_size{"page_size"};
  ffi::Dim offsets{"offsets"};
  ffi::Dim sequences{"sequences"};
  ffi::Dim table_width{"table_width"};
  ffi::Dim workspace_bytes{"workspace_bytes"};
  args.q = unpack.tensor(
      {"q", 0x7, "float32 or bfloat16 or float16", false, 16},
      {&q_tokens, &heads, &head_dim});
  args.k = unpack.tensor(
      {"k", 0x7, "float32 or bfloat16 or float16", true, 16},
      {&k_tokens, &kv_heads, &head_dim});
  args.v = unpack.tensor(
      {"v", 0x7, "float32 or bfloat16 or float16", true, 16},
      {&k_tokens, &kv_heads, &value_dim});
  args.k_pages = unpack.tensor(
      {"k_pages", 0x7, "float32 or bfloat16 or float16", true, 16},
      {&pages, &page_size, &kv_heads, &head_dim});
  args.v_pages = unpack.tensor(
      {"v_pages", 0x7, "float32 or bfloat16 or float16", true, 16},
      {&pages, &page_size, &kv_heads, &value_dim});
  args.output = unpack.tensor(
      {"output", 0x7, "float32 or bfloat16 or float16", false, 16},
      {&q_tokens, &heads, &value_dim});
  args.cu_seqlens_q = unpack.tensor(
      {"cu_seqlens_q", 0x60, "int32 or int64", true, 0},
      {&offsets});
  sequences.bind("cu_seqlens_q", args.cu_seqlens_q.present ? offsets.size - 1 : 1);
  args.cu_seqlens_k = unpack.tensor(
      {"cu_seqlens_k", 0x60, "int32 or int64", true, 0},
      {&offsets});
  args.seqused_k = unpack.tensor(
      {"seqused_k", 0x60, "int32 or int64", true, 0},
      {&sequences});
  args.block_table = unpack.tensor(
      {"block_table", 0x60, "int32 or int64", true, 0},
      {&sequences, &table_width});
  args.lse = unpack.tensor(
      {"lse", 0x1, "float32", true, 0},
      {&q_tokens, &heads});
  args.workspace = unpack.tensor(
      {"workspace", 0x100, "uint8", true, 16},
      {&workspace_bytes});
  args.scale = unpack.real("scale");
  args.keys_before = unpack.integer("keys_before");
  args.keys_after = unpack.integer("keys_after");
  args.blocks = unpack.integer("blocks");
  args.section_bytes = unpack.integer("section_bytes");
  args.places = unpack.integer("places");
  args.segment_keys = unpack.integer("segment_keys");
  args.spare_rows = unpack.integer("spare_rows");
  args.q_tokens = q_tokens.size;
  args.heads = heads.size;
  args.head_dim = head_dim.size;
  args.k_tokens = k_tokens.size;
  args.kv_heads = kv_heads.size;
  args.value_dim = value_dim.size;
  args.pages = pages.size;
  args.page_size = page_size.size;
  args.offsets = offsets.size;
  args.sequences = sequences.size;
  args.table_width = table_width.size;
  args.workspace_bytes = workspace_bytes.size;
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
  static constexpr int kTensors = 12;
  static constexpr DType kLastDType = DType::kUInt8;
  static constexpr auto read = read_call;
  static void start(Args& args, DLDevice device) { launch(args, device); }
  static void*& address(Args& args, int position) {
    switch (position) {
      case 0: return args.q.data;
      case 1: return args.k.data;
      case 2: return args.v.data;
      case 3: return args.k_pages.data;
      case 4: return args.v_pages.data;
      case 5: return args.output.data;
      case 6: return args.cu_seqlens_q.data;
      case 7: return args.cu_seqlens_k.data;
      case 8: return args.seqused_k.data;
      case 9: return args.block_table.data;
      case 10: return args.lse.data;
      case 11: return args.workspace.data;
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
