// Generated from tools/specs/gdn.py. Do not edit.
#include "generated/gdn_decode_args.h"
#include "host/binding.h"
#include "host/ffi.h"
#include "gdn/decode/launch.h"

// A build that runs device code on the host overrides this.
#ifndef FFI_DEVICE
#define FFI_DEVICE kDLCUDA
#endif

namespace gdn::decode_step {

static DLDevice read_call(const TVMFFIAny* values, int32_t count, Args& args) {
  ffi::Unpacker unpack(values, count, 14);
  ffi::Dim sequences{"sequences"};
  ffi::Dim tokens{"tokens"};
  ffi::Dim key_heads{"key_heads"};
  ffi::Dim key_dim{"key_dim"};
  ffi::Dim heads{"heads"};
  ffi::Dim value_dim{"value_dim"};
  ffi::Dim slots{"slots"};
  args.q = unpack.tensor(
      {"q", 0x6, "bfloat16 or float16", false, 16},
      {&sequences, &tokens, &key_heads, &key_dim});
  args.k = unpack.tensor(
      {"k", 0x6, "bfloat16 or float16", false, 16},
      {&sequences, &tokens, &key_heads, &key_dim});
  args.v = unpack.tensor(
      {"v", 0x6, "bfloat16 or float16", false, 16},
      {&sequences, &tokens, &heads, &value_dim});
  args.output = unpack.tensor(
      {"output", 0x6, "bfloat16 or float16", false, 16},
      {&sequences, &tokens, &heads, &value_dim});
  args.a = unpack.tensor(
      {"a", 0x7, "float32 or bfloat16 or float16", false, 0},
      {&sequences, &tokens, &heads});
  args.b = unpack.tensor(
      {"b", 0x7, "float32 or bfloat16 or float16", false, 0},
      {&sequences, &tokens, &heads});
  args.a_log = unpack.tensor(
      {"a_log", 0x7, "float32 or bfloat16 or float16", false, 0},
      {&heads});
  args.dt_bias = unpack.tensor(
      {"dt_bias", 0x7, "float32 or bfloat16 or float16", false, 0},
      {&heads});
  args.state = unpack.tensor(
      {"state", 0x1f, "float32 or bfloat16 or float16 or float8_e4m3fn or float8_e5m2", false, 0},
      {&slots, &heads, &value_dim, &key_dim});
  args.read_slots = unpack.tensor(
      {"read_slots", 0x60, "int32 or int64", true, 0},
      {&sequences});
  args.write_slots = unpack.tensor(
      {"write_slots", 0x60, "int32 or int64", true, 0},
      {&sequences});
  args.scale = unpack.real("scale");
  args.l2norm = unpack.boolean("l2norm");
  args.passes = unpack.integer("passes");
  args.sequences = sequences.size;
  args.tokens = tokens.size;
  args.key_heads = key_heads.size;
  args.key_dim = key_dim.size;
  args.heads = heads.size;
  args.value_dim = value_dim.size;
  args.slots = slots.size;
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
  using Args = gdn::decode_step::Args;
  static constexpr int kTensors = 11;
  static constexpr DType kLastDType = DType::kInt32;
  static constexpr auto read = read_call;
  static void start(Args& args, DLDevice device) { launch(args, device); }
  static void*& address(Args& args, int position) {
    switch (position) {
      case 0: return args.q.data;
      case 1: return args.k.data;
      case 2: return args.v.data;
      case 3: return args.output.data;
      case 4: return args.a.data;
      case 5: return args.b.data;
      case 6: return args.a_log.data;
      case 7: return args.dt_bias.data;
      case 8: return args.state.data;
      case 9: return args.read_slots.data;
      case 10: return args.write_slots.data;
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

}  // namespace gdn::decode_step
