// The host model's host/driver_api.h: one device, the CPU, with the real driver's checks.
#pragma once

#include <cstring>

#include "host/driver_types.h"
#include "host/ffi.h"
#include "machine/launch.h"

namespace model {

inline thread_local const char* last_error;
inline thread_local int pushed_contexts;

inline cuda::Result report(const char* error) {
  if (error) last_error = error;
  return error != nullptr;
}

inline const char* encode_tiled(TensorMap* out, int dtype, uint32_t rank, void* base,
                                const uint64_t* extents, const uint64_t* byte_strides,
                                const uint32_t* box, const uint32_t* steps, int interleave,
                                int swizzle, int l2_promotion, int fill) {
  if (dtype != cuda::kTensorMapUint16 || rank != 5 || interleave || fill || box[0] != 64 ||
      swizzle != cuda::kTensorMapSwizzle128 || l2_promotion < 0 || l2_promotion > 3)
    return "the host model has no tensor map of this kind";
  TileMap map = {TileMap::kEncoded, reinterpret_cast<uint64_t>(base)};
  if (reinterpret_cast<uint64_t>(out) % 64) return "a tensor map must be 64-aligned";
  if (!base || map.base % 16) return "a tensor map's base must be 16-aligned and not null";
  for (int axis = 0; axis < 5; ++axis) {
    map.extent[axis] = extents[axis];
    map.box[axis] = box[axis];
    map.byte_stride[axis] = axis ? byte_strides[axis - 1] : 0;
    if (extents[axis] < 1 || extents[axis] > 1ull << 32) return "extents must be 1 to 2^32";
    if (box[axis] < 1 || box[axis] > 256) return "box sizes must be 1 to 256";
    if (steps[axis] != 1) return "the host model has no element steps";
    if (map.byte_stride[axis] % 16 || map.byte_stride[axis] >> 40)
      return "strides must be multiples of 16 below 2^40";
  }
  static_assert(sizeof map <= sizeof *out);
  std::memcpy(out, &map, sizeof map);
  return nullptr;
}

inline const char* launch_kernel(const cuda::LaunchConfig& config, const Kernel& kernel,
                                 const void* parameter) {
  const uint32_t blocks = config.grid[0], threads = config.block[0];
  if (config.grid[1] != 1 || config.grid[2] != 1 || config.block[1] != 1 || config.block[2] != 1)
    return "the host model has one-dimensional launches only";
  if (blocks < 1 || blocks >> 31) return "a grid must have 1 to 2^31 - 1 blocks";
  for (uint32_t i = 0; i < config.attribute_count; ++i) {
    const cuda::LaunchAttribute& attribute = config.attributes[i];
    if (attribute.id == cuda::kClusterSize && blocks % attribute.value[0])
      return "a grid must be whole clusters";
  }
  if (threads < 1 || threads % 32 || threads > uint32_t(kernel.max_threads))
    return "a block must be whole warps within the kernel's launch bounds";
  if (config.shared_bytes > uint32_t(kernel.max_shared_bytes))
    return "the launch asks for more shared memory than the kernel's attribute allows";
  return launch(kernel, blocks, threads, config.shared_bytes, parameter);
}

}  // namespace model

namespace cuda {

constexpr DLDeviceType kDeviceType = kDLCPU;

inline Stream current_stream(int) { return nullptr; }

inline Driver open_driver() {
  using model::report;
  static const auto context = reinterpret_cast<Context>(1);
  Driver driver;
  driver.get_error_string = [](Result, const char** text) { return *text = model::last_error, 0; };
  driver.device_get = [](int* device, int ordinal) { return *device = ordinal, 0; };
  driver.device_get_attribute = [](int* value, int attribute, int) {
    *value = 227 << 10;
    return report(attribute == kMostSharedBytes ? nullptr : "the host model lacks this attribute");
  };
  driver.primary_context_retain = [](Context* out, int) { return *out = context, 0; };
  driver.context_get_device = [](int* device) {
    *device = 0;
    return report(model::pushed_contexts ? nullptr : "no context is current");
  };
  driver.context_get_id = [](Context, unsigned long long* id) { return *id = 0, 0; };
  driver.stream_get_context = [](Stream, Context* out) { return *out = context, 0; };
  driver.context_push = [](Context) { return ++model::pushed_contexts, 0; };
  driver.context_pop = [](Context*) {
    return report(model::pushed_contexts-- ? nullptr : "no context was pushed");
  };
  driver.library_load_data = [](Library* out, auto...) {
    return *out = reinterpret_cast<Library>(model::kernels), 0;
  };
  driver.function_load = [](void**, Function) {
    return report(model::pushed_contexts ? nullptr : "no context is current");
  };
  driver.library_get_function = [](Function* out, Library, const char* name) {
    model::Kernel* kernel = model::kernels;
    while (kernel->name && std::strcmp(kernel->name, name)) ++kernel;
    *out = reinterpret_cast<Function>(kernel);
    return report(kernel->name ? nullptr : "the module has no kernel of this name");
  };
  driver.function_set_attribute = [](int attribute, int value, Function function, int) {
    if (attribute != kMaxDynamicSharedBytes) return report("the host model lacks this attribute");
    if (value < 0 || value > 227 << 10) return report("a block has at most 227 KiB shared memory");
    reinterpret_cast<model::Kernel*>(function)->max_shared_bytes = value;
    return 0;
  };
  driver.tensor_map_encode_tiled = [](auto... all) { return report(model::encode_tiled(all...)); };
  driver.launch_kernel = [](const LaunchConfig* config, Function function, void** values, void**) {
    if (!model::pushed_contexts) return report("no context is current");
    const auto& kernel = *reinterpret_cast<model::Kernel*>(function);
    return report(model::launch_kernel(*config, kernel, values[0]));
  };
  return driver;
}

}  // namespace cuda
