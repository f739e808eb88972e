// Generated from tools/specs/gdn.py. Do not edit.
#include "generated/gdn_backward_portable_args.h"
#include "host/binding.h"
#include "host/ffi.h"
#include "gdn/backward/portable/launch.h"

// A build that runs device code on the host overrides this.
#ifndef FFI_DEVICE
#define FFI_DEVICE kDLCUDA
#endif

namespace gdn::backward {

static DLDevice read_call(const TVMFFIAny* values, int32_t count, Args& args) {
  ffi::Unpacker unpack(values, count, 41);
  ffi::Dim tokens{"tokens"};
  ffi::Dim q_heads{"q_heads"};
  ffi::Dim key_dim{"key_dim"};
  ffi::Dim k_heads{"k_heads"};
  ffi::Dim v_heads{"v_heads"};
  ffi::Dim value_dim{"value_dim"};
  ffi::Dim heads{"heads"};
  ffi::Dim offsets{"offsets"};
  ffi::Dim sequences{"sequences"};
  ffi::Dim workspace_bytes{"workspace_bytes"};
  args.q = unpack.tensor(
      {"q", 0x6, "bfloat16 or float16", false, 16},
      {&tokens, &q_heads, &key_dim});
  args.k = unpack.tensor(
      {"k", 0x6, "bfloat16 or float16", false, 16},
      {&tokens, &k_heads, &key_dim});
  args.v = unpack.tensor(
      {"v", 0x6, "bfloat16 or float16", false, 16},
      {&tokens, &v_heads, &value_dim});
  args.g = unpack.tensor(
      {"g", 0x7, "float32 or bfloat16 or float16", true, 0},
      {&tokens, &heads});
  args.beta = unpack.tensor(
      {"beta", 0x7, "float32 or bfloat16 or float16", true, 0},
      {&tokens, &heads});
  args.a_log = unpack.tensor(
      {"a_log", 0x7, "float32 or bfloat16 or float16", true, 0},
      {&heads});
  args.dt_bias = unpack.tensor(
      {"dt_bias", 0x7, "float32 or bfloat16 or float16", true, 0},
      {&heads});
  args.cu_seqlens = unpack.tensor(
      {"cu_seqlens", 0x60, "int32 or int64", true, 0},
      {&offsets});
  sequences.bind("cu_seqlens", args.cu_seqlens.present ? offsets.size - 1 : 1);
  args.has_initial_state = unpack.tensor(
      {"has_initial_state", 0x80, "bool", true, 0},
      {&sequences});
  args.initial_state = unpack.tensor(
      {"initial_state", 0x1f, "float32 or bfloat16 or float16 or float8_e4m3fn or float8_e5m2", true, 0},
      {&sequences, &heads, &value_dim, &key_dim});
  args.grad_output = unpack.tensor(
      {"grad_output", 0x6, "bfloat16 or float16", false, 16},
      {&tokens, &heads, &value_dim});
  args.grad_output_state = unpack.tensor(
      {"grad_output_state", 0x1f, "float32 or bfloat16 or float16 or float8_e4m3fn or float8_e5m2", true, 0},
      {&sequences, &heads, &value_dim, &key_dim});
  args.grad_q = unpack.tensor(
      {"grad_q", 0x7, "float32 or bfloat16 or float16", false, 16},
      {&tokens, &q_heads, &key_dim});
  args.grad_k = unpack.tensor(
      {"grad_k", 0x6, "bfloat16 or float16", false, 16},
      {&tokens, &k_heads, &key_dim});
  args.grad_v = unpack.tensor(
      {"grad_v", 0x6, "bfloat16 or float16", false, 16},
      {&tokens, &v_heads, &value_dim});
  args.grad_g = unpack.tensor(
      {"grad_g", 0x7, "float32 or bfloat16 or float16", true, 0},
      {&tokens, &heads});
  args.grad_beta = unpack.tensor(
      {"grad_beta", 0x7, "float32 or bfloat16 or float16", true, 0},
      {&tokens, &heads});
  args.grad_a_log = unpack.tensor(
      {"grad_a_log", 0x7, "float32 or bfloat16 or float16", true, 0},
      {&heads});
  args.grad_dt_bias = unpack.tensor(
      {"grad_dt_bias", 0x7, "float32 or bfloat16 or float16", true, 0},
      {&heads});
  args.grad_initial_state = unpack.tensor(
      {"grad_initial_state", 0x1f, "float32 or bfloat16 or float16 or float8_e4m3fn or float8_e5m2", true, 0},
      {&sequences, &heads, &value_dim, &key_dim});
  args.workspace = unpack.tensor(
      {"workspace", 0x100, "uint8", true, 16},
      {&workspace_bytes});
  args.scale = unpack.real("scale");
  args.gate_mode = unpack.integer("gate_mode");
  args.beta_is_logit = unpack.boolean("beta_is_logit");
  args.l2norm = unpack.boolean("l2norm");
  args.blocks = unpack.integer("blocks");
  args.split_values = unpack.integer("split_values");
  args.segment_chunks = unpack.integer("segment_chunks");
  args.even_segments = unpack.boolean("even_segments");
  args.fix_up_crews = unpack.integer("fix_up_crews");
  args.shortest_part = unpack.integer("shortest_part");
  args.job_cost = unpack.integer("job_cost");
  args.output_cost = unpack.integer("output_cost");
  args.summary_cost = unpack.integer("summary_cost");
  args.scan_bytes = unpack.integer("scan_bytes");
  args.window_blocks = unpack.integer("window_blocks");
  args.shared_bytes = unpack.integer("shared_bytes");
  args.overlap_launches = unpack.boolean("overlap_launches");
  args.hopper = unpack.boolean("hopper");
  args.preparers = unpack.integer("preparers");
  args.slots = unpack.integer("slots");
  args.tokens = tokens.size;
  args.q_heads = q_heads.size;
  args.key_dim = key_dim.size;
  args.k_heads = k_heads.size;
  args.v_heads = v_heads.size;
  args.value_dim = value_dim.size;
  args.heads = heads.size;
  args.offsets = offsets.size;
  args.sequences = sequences.size;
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
  using Args = gdn::backward::Args;
  static constexpr int kTensors = 21;
  static constexpr DType kLastDType = DType::kUInt8;
  static constexpr auto read = read_call;
  static void start(Args& args, DLDevice device) { launch(args, device); }
  static void*& address(Args& args, int position) {
    switch (position) {
      case 0: return args.q.data;
      case 1: return args.k.data;
      case 2: return args.v.data;
      case 3: return args.g.data;
      case 4: return args.beta.data;
      case 5: return args.a_log.data;
      case 6: return args.dt_bias.data;
      case 7: return args.cu_seqlens.data;
      case 8: return args.has_initial_state.data;
      case 9: return args.initial_state.data;
      case 10: return args.grad_output.data;
      case 11: return args.grad_output_state.data;
      case 12: return args.grad_q.data;
      case 13: return args.grad_k.data;
      case 14: return args.grad_v.data;
      case 15: return args.grad_g.data;
      case 16: return args.grad_beta.data;
      case 17: return args.grad_a_log.data;
      case 18: return args.grad_dt_bias.data;
      case 19: return args.grad_initial_state.data;
      case 20: return args.workspace.data;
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

}  // namespace gdn::backward
