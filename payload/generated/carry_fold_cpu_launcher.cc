// Generated from tools/specs/carry.py. Do not edit.
#include "generated/carry_fold_cpu_args.h"
#include "host/binding.h"
#include "host/ffi.h"
#include "carry/fold/cpu/launch.h"

// A build that runs device code on the host overrides this.
#ifndef FFI_DEVICE
#define FFI_DEVICE kDLCPU
#endif

namespace carry {

static DLDevice read_call(const TVMFFIAny* values, int32_t count, Args& args) {
  ffi::Unpacker unpack(values, count, 8);
  ffi::Dim maps{"maps"};
  ffi::Dim heads{"heads"};
  ffi::Dim value_dim{"value_dim"};
  ffi::Dim key_dim{"key_dim"};
  ffi::Dim kept{"kept"};
  ffi::Dim rows{"rows"};
  args.sums = unpack.tensor(
      {"sums", 0x7, "float32 or bfloat16 or float16", false, 1},
      {&maps, &heads, &value_dim, &key_dim});
  args.transitions = unpack.tensor(
      {"transitions", 0x1, "float32", false, 1},
      {&maps, &heads, &key_dim, &key_dim});
  args.linked = unpack.tensor(
      {"linked", 0x80, "bool", true, 0},
      {&maps});
  args.start = unpack.tensor(
      {"start", 0x1, "float32", true, 1},
      {&heads, &value_dim, &key_dim});
  args.folded = unpack.tensor(
      {"folded", 0x1, "float32", false, 1},
      {&kept, &heads, &rows, &key_dim});
  args.steps = unpack.integer("steps");
  args.reverse = unpack.boolean("reverse");
  args.threads = unpack.integer("threads");
  args.maps = maps.size;
  args.heads = heads.size;
  args.value_dim = value_dim.size;
  args.key_dim = key_dim.size;
  args.kept = kept.size;
  args.rows = rows.size;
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
  using Args = carry::Args;
  static constexpr int kTensors = 5;
  static constexpr DType kLastDType = DType::kFloat32;
  static constexpr auto read = read_call;
  static void start(Args& args, DLDevice device) { launch(args, device); }
  static void*& address(Args& args, int position) {
    switch (position) {
      case 0: return args.sums.data;
      case 1: return args.transitions.data;
      case 2: return args.linked.data;
      case 3: return args.start.data;
      case 4: return args.folded.data;
      default: ffi::fail("TypeError", "argument ", position, " is not a tensor");
    }
  }
};

FFI_EXPORT(bind) {
  return ffi::make_function<ffi::Binding<BoundModule>>(values, count, result);
}

FFI_EXPORT(match) { return ffi::make_function<ffi::Match>(values, count, result); }

}  // namespace carry
