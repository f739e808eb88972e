// The few CUDA driver calls in use, found at run time: building needs no CUDA header, and a
// launcher loads where there is no GPU. The tests replace this file with a host model.
#pragma once

#include <dlfcn.h>
#include <tvm/ffi/extra/c_env_api.h>

#include "host/driver_types.h"
#include "host/ffi.h"

namespace cuda {

constexpr DLDeviceType kDeviceType = kDLCUDA;

inline Stream current_stream(int device) {
  return static_cast<Stream>(TVMFFIEnvGetStream(kDLCUDA, device));
}

inline Driver open_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) throw ffi::Error{"RuntimeError", "cannot open the CUDA driver, libcuda.so.1"};
  auto find = [library](auto& function, const char* name) {
    reinterpret_cast<void*&>(function) = dlsym(library, name);
    if (!function) throw ffi::Error{"RuntimeError", "the CUDA driver is older than 12.0"};
  };
  Driver driver;
  find(driver.get_error_string, "cuGetErrorString");
  find(driver.device_get, "cuDeviceGet");
  find(driver.device_get_attribute, "cuDeviceGetAttribute");
  find(driver.primary_context_retain, "cuDevicePrimaryCtxRetain");
  find(driver.context_get_device, "cuCtxGetDevice");
  find(driver.context_get_id, "cuCtxGetId");
  find(driver.stream_get_context, "cuStreamGetCtx");
  find(driver.context_push, "cuCtxPushCurrent_v2");
  find(driver.context_pop, "cuCtxPopCurrent_v2");
  find(driver.library_load_data, "cuLibraryLoadData");
  find(driver.library_get_function, "cuLibraryGetKernel");
  find(driver.function_load, "cuKernelGetFunction");
  find(driver.function_set_attribute, "cuKernelSetAttribute");
  find(driver.tensor_map_encode_tiled, "cuTensorMapEncodeTiled");
  find(driver.launch_kernel, "cuLaunchKernelEx");
  return driver;
}

}  // namespace cuda
