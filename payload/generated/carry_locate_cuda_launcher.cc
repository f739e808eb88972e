// Generated from tools/specs/carry.py. Do not edit.
#include "generated/carry_locate_cuda_args.h"
#include "host/binding.h"
#include "host/ffi.h"
#include "carry/locate/portable/launch.h"

// A build that runs device code on the host overrides this.
#ifndef FFI_DEVICE
#define FFI_DEVICE kDLCUDA
#endif

namespace carry {

static DLDevice read_call(const TVMFFIAny* values, int32_t count, Args& args) {
  ffi::Unpacker unpack(values, count, 11);
  ffi::Dim none{"none"};
  ffi::Dim ranks{"ranks"};
  ffi::Dim edges{"edges"};
  ffi::Dim offsets{"offsets"};
  ffi::Dim sequences{"sequences"};
  ffi::Dim run_offsets{"run_offsets"};
  ffi::Dim role_count{"role_count"};
  ffi::Dim runs{"runs"};
  ffi::Dim cut_count{"cut_count"};
  ffi::Dim note_count{"note_count"};
  args.counts = unpack.tensor(
      {"counts", 0x1, "float32", false, 0},
      {&none, &ranks, &edges});
  args.cu_seqlens = unpack.tensor(
      {"cu_seqlens", 0x60, "int32 or int64", false, 0},
      {&offsets});
  sequences.bind("cu_seqlens", args.cu_seqlens.present ? offsets.size - 1 : 1);
  args.has_initial_state = unpack.tensor(
      {"has_initial_state", 0x80, "bool", true, 0},
      {&sequences});
  args.local_offsets = unpack.tensor(
      {"local_offsets", 0x20, "int32", false, 0},
      {&run_offsets});
  args.roles = unpack.tensor(
      {"roles", 0x80, "bool", false, 0},
      {&role_count, &runs});
  args.covered = unpack.tensor(
      {"covered", 0x80, "bool", false, 0},
      {&ranks});
  args.cuts = unpack.tensor(
      {"cuts", 0x20, "int32", false, 0},
      {&cut_count, &edges});
  args.notes = unpack.tensor(
      {"notes", 0x20, "int32", false, 0},
      {&note_count});
  args.tokens = unpack.integer("tokens");
  args.rank = unpack.integer("rank");
  args.has_states = unpack.boolean("has_states");
  args.none = none.size;
  args.ranks = ranks.size;
  args.edges = edges.size;
  args.offsets = offsets.size;
  args.sequences = sequences.size;
  args.run_offsets = run_offsets.size;
  args.role_count = role_count.size;
  args.runs = runs.size;
  args.cut_count = cut_count.size;
  args.note_count = note_count.size;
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
  static constexpr int kTensors = 8;
  static constexpr DType kLastDType = DType::kInt32;
  static constexpr auto read = read_call;
  static void start(Args& args, DLDevice device) { launch(args, device); }
  static void*& address(Args& args, int position) {
    switch (position) {
      case 0: return args.counts.data;
      case 1: return args.cu_seqlens.data;
      case 2: return args.has_initial_state.data;
      case 3: return args.local_offsets.data;
      case 4: return args.roles.data;
      case 5: return args.covered.data;
      case 6: return args.cuts.data;
      case 7: return args.notes.data;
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

}  // namespace carry
