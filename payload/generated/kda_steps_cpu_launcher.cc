// Generated from tools/specs/kda.py. Do not edit.
#include "generated/kda_steps_cpu_args.h"
#include "host/binding.h"
#include "host/ffi.h"
#include "kda/steps/cpu/launch.h"

// A build that runs device code on the host overrides this.
#ifndef FFI_DEVICE
#define FFI_DEVICE kDLCPU
#endif

namespace kda::steps {

static DLDevice read_call(const TVMFFIAny* values, int32_t count, Args& args) {
  ffi::Unpacker unpack(values, count, 28);
  ffi::Dim batch{"batch"};
  ffi::Dim tokens{"tokens"};
  ffi::Dim key_heads{"key_heads"};
  ffi::Dim key_dim{"key_dim"};
  ffi::Dim heads{"heads"};
  ffi::Dim value_dim{"value_dim"};
  ffi::Dim offsets{"offsets"};
  ffi::Dim slots{"slots"};
  ffi::Dim sequences{"sequences"};
  ffi::Dim slot_steps{"slot_steps"};
  ffi::Dim buffer_slots{"buffer_slots"};
  ffi::Dim buffer_steps{"buffer_steps"};
  ffi::Dim parent_steps{"parent_steps"};
  ffi::Dim path_steps{"path_steps"};
  args.q = unpack.tensor(
      {"q", 0x7, "float32 or bfloat16 or float16", false, 1},
      {&batch, &tokens, &key_heads, &key_dim});
  args.k = unpack.tensor(
      {"k", 0x7, "float32 or bfloat16 or float16", false, 1},
      {&batch, &tokens, &key_heads, &key_dim});
  args.v = unpack.tensor(
      {"v", 0x7, "float32 or bfloat16 or float16", false, 1},
      {&batch, &tokens, &heads, &value_dim});
  args.output = unpack.tensor(
      {"output", 0x7, "float32 or bfloat16 or float16", true, 1},
      {&batch, &tokens, &heads, &value_dim});
  args.a = unpack.tensor(
      {"a", 0x7, "float32 or bfloat16 or float16", false, 1},
      {&batch, &tokens, &heads, &key_dim});
  args.b = unpack.tensor(
      {"b", 0x7, "float32 or bfloat16 or float16", false, 0},
      {&batch, &tokens, &heads});
  args.a_log = unpack.tensor(
      {"a_log", 0x7, "float32 or bfloat16 or float16", true, 0},
      {&heads});
  args.dt_bias = unpack.tensor(
      {"dt_bias", 0x7, "float32 or bfloat16 or float16", true, 0},
      {&heads, &key_dim});
  args.starts = unpack.tensor(
      {"starts", 0x60, "int32 or int64", true, 0},
      {&offsets});
  args.state = unpack.tensor(
      {"state", 0x1f, "float32 or bfloat16 or float16 or float8_e4m3fn or float8_e5m2", false, 0},
      {&slots, &heads, &value_dim, &key_dim});
  args.read_slots = unpack.tensor(
      {"read_slots", 0x60, "int32 or int64", true, 0},
      {&sequences});
  args.write_slots = unpack.tensor(
      {"write_slots", 0x60, "int32 or int64", true, 0},
      {&sequences});
  args.step_slots = unpack.tensor(
      {"step_slots", 0x60, "int32 or int64", true, 0},
      {&sequences, &slot_steps});
  args.seeds = unpack.tensor(
      {"seeds", 0x60, "int32 or int64", true, 0},
      {&sequences});
  args.accepted = unpack.tensor(
      {"accepted", 0x60, "int32 or int64", true, 0},
      {&sequences});
  args.buffer = unpack.tensor(
      {"buffer", 0x1f, "float32 or bfloat16 or float16 or float8_e4m3fn or float8_e5m2", true, 0},
      {&buffer_slots, &buffer_steps, &heads, &value_dim, &key_dim});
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
  args.scale = unpack.real("scale");
  args.l2norm = unpack.boolean("l2norm");
  args.writes_final = unpack.boolean("writes_final");
  args.null_slot = unpack.integer("null_slot");
  args.raw_gates = unpack.boolean("raw_gates");
  args.lower_bound = unpack.real("lower_bound");
  args.beta_is_logit = unpack.boolean("beta_is_logit");
  args.threads = unpack.integer("threads");
  args.batch = batch.size;
  args.tokens = tokens.size;
  args.key_heads = key_heads.size;
  args.key_dim = key_dim.size;
  args.heads = heads.size;
  args.value_dim = value_dim.size;
  args.offsets = offsets.size;
  args.slots = slots.size;
  args.sequences = sequences.size;
  args.slot_steps = slot_steps.size;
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
  using Args = kda::steps::Args;
  static constexpr int kTensors = 20;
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
      case 8: return args.starts.data;
      case 9: return args.state.data;
      case 10: return args.read_slots.data;
      case 11: return args.write_slots.data;
      case 12: return args.step_slots.data;
      case 13: return args.seeds.data;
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

}  // namespace kda::steps
