// run(kernel, blocks, threads, in, out, map's base, its five extents, its four byte strides)
#include "host/driver_api.h"
#include "probes/params.h"

namespace probe {
namespace {

const void* image;

void run(ffi::Unpacker unpack) {
  static const cuda::Driver driver = cuda::open_driver();
  const auto check = [](cuda::Result result) {
    if (result == 0) return;
    const char* text = "unknown error";
    driver.get_error_string(result, &text);
    ffi::fail("RuntimeError", text);
  };

  const TVMFFIByteArray name = unpack.lasting_bytes("kernel");
  cuda::LaunchConfig config = {{1, 1, 1}, {1, 1, 1}, kSharedBytes};
  config.grid[0] = unpack.integer("blocks");
  config.block[0] = unpack.integer("threads");
  Params params;
  for (uint32_t** buffer : {&params.in, &params.out}) {
    ffi::Dim bytes{"bytes"};
    const ffi::TensorRule rule = {"buffer", 1u << int(DType::kUInt8), "uint8", false, 16};
    *buffer = static_cast<uint32_t*>(unpack.tensor(rule, {&bytes}).data);
  }
  void* base = reinterpret_cast<void*>(unpack.integer("base"));
  uint64_t extents[5], strides[4];
  for (uint64_t& extent : extents) extent = unpack.integer("extent");
  for (uint64_t& stride : strides) stride = unpack.integer("stride");
  const uint32_t box[5] = {64, 64, 1, 1, 1}, steps[5] = {1, 1, 1, 1, 1};

  const int ordinal = unpack.device(cuda::kDeviceType).device_id;
  config.stream = cuda::current_stream(ordinal);
  int device;
  cuda::Context context;
  check(driver.device_get(&device, ordinal));
  check(driver.primary_context_retain(&context, device));
  check(driver.context_push(context));
  struct Pop {
    cuda::Context popped;
    ~Pop() { driver.context_pop(&popped); }
  } pop;

  static cuda::Library library;
  if (!library) {
    check(driver.library_load_data(&library, image, nullptr, nullptr, 0, nullptr, nullptr, 0));
  }
  cuda::Function kernel;
  check(driver.library_get_function(&kernel, library, std::string(name.data, name.size).c_str()));
  check(driver.function_set_attribute(cuda::kMaxDynamicSharedBytes, kSharedBytes, kernel, device));
  check(driver.tensor_map_encode_tiled(&params.map, cuda::kTensorMapUint16, 5, base, extents,
                                       strides, box, steps, 0, cuda::kTensorMapSwizzle128,
                                       cuda::kTensorMapPromoteL2To256, 0));
  void* parameters[] = {&params};
  check(driver.launch_kernel(&config, kernel, parameters, nullptr));
}

}  // namespace

FFI_EXPORT(run) {
  return ffi::guarded([&] { run(ffi::Unpacker(values, count, 15)); });
}

FFI_EXPORT(attach) {
  return ffi::guarded([&] { image = ffi::Unpacker(values, count, 1).lasting_bytes("cubin").data; });
}

}  // namespace probe
