// Generated from tools/kernels/host/launch.h. Do not edit.
// Launches a module's kernels on any device, whichever one is current.
#pragma once

#include <algorithm>
#include <atomic>
#include <mutex>

#include "host/driver_api.h"

namespace cuda {

inline const Driver& driver() {
  static const Driver opened = open_driver();
  return opened;
}

inline void check(Result result, const char* action) {
  if (result == 0) return;
  const char* cause = "unknown error";
  driver().get_error_string(result, &cause);
  ffi::fail("RuntimeError", "CUDA could not ", action, ": ", cause, " (", result, ")");
}

class CurrentContext {
 public:
  explicit CurrentContext(Context wanted) {
    Context current;
    check(driver().context_get_current(&current), "find the current device");
    pushed_ = current != wanted;
    if (pushed_) check(driver().context_push(wanted), "select the device");
  }

  CurrentContext(const CurrentContext&) = delete;

  ~CurrentContext() {
    Context popped;
    if (pushed_) driver().context_pop(&popped);
  }

 private:
  bool pushed_;
};

struct Kernel {
  const char* name;
  uint32_t threads;
  uint32_t shared_bytes;  // the most that a launch uses
};

// A cubin, loaded on each device when that device first needs it.
template <int kKernels>
class Program {
  struct Loaded {
    std::atomic<Context> context{nullptr};  // set last
    Function functions[kKernels];
  };

 public:
  explicit Program(const Kernel (&kernels)[kKernels]) : kernels_(kernels) {}

  void attach(const void* image) { image_ = image; }

  // Makes a device current for as long as it lives.
  class Scope {
   public:
    Scope(Program& program, DLDevice device)
        : kernels_(program.kernels_),
          loaded_(program.load(device.device_id)),
          current_(loaded_.context),
          stream_(current_stream(device.device_id)) {}

    // With `overlap`, the kernel may start before the previous one ends, and must wait for it.
    template <class Parameters>
    void launch(int kernel, uint32_t blocks, Parameters& parameters, bool overlap) const {
      launch(kernel, blocks, kernels_[kernel].shared_bytes, parameters, overlap);
    }

    template <class Parameters>
    void launch(int kernel, uint32_t blocks, uint32_t shared_bytes, Parameters& parameters,
                bool overlap) const {
      LaunchAttribute attribute{kProgrammaticLaunch, {1}};
      const LaunchConfig config{{blocks, 1, 1}, {kernels_[kernel].threads, 1, 1},
                                shared_bytes,   stream_,
                                &attribute,     overlap};
      void* pointer = &parameters;
      check(driver().launch_kernel(&config, loaded_.functions[kernel], &pointer, nullptr),
            "launch a kernel");
    }

   private:
    const Kernel* kernels_;
    const Loaded& loaded_;
    CurrentContext current_;
    Stream stream_;
  };

 private:
  static constexpr int kMaxDevices = 256;

  const Loaded& load(int ordinal) {
    ffi::require(ordinal >= 0 && ordinal < kMaxDevices, "there is no CUDA device ", ordinal);
    Loaded& loaded = loaded_[ordinal];
    if (loaded.context) return loaded;
    const std::lock_guard<std::mutex> lock(mutex_);
    if (loaded.context) return loaded;

    int device, most_shared_bytes;
    Context context;
    Module module;
    check(driver().device_get(&device, ordinal), "find the device");
    check(driver().device_get_attribute(&most_shared_bytes, kMostSharedBytes, device),
          "describe the device");
    check(driver().primary_context_retain(&context, device), "open the device");
    const CurrentContext current(context);
    check(driver().module_load_data(&module, image_),
          "load the kernels (is the CUDA toolkit newer than the driver?)");
    for (int i = 0; i < kKernels; ++i) {
      Function& function = loaded.functions[i];
      check(driver().module_get_function(&function, module, kernels_[i].name), "find a kernel");
      const int shared_bytes = std::min<int>(kernels_[i].shared_bytes, most_shared_bytes);
      check(driver().function_set_attribute(function, kMaxDynamicSharedBytes, shared_bytes),
            "reserve shared memory");
    }
    loaded.context = context;
    return loaded;
  }

  const Kernel* kernels_;
  const void* image_ = nullptr;
  std::mutex mutex_;
  Loaded loaded_[kMaxDevices];
};

}  // namespace cuda
