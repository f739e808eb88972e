// Generated from tools/kernels/host/launch.h. Do not edit.
// Launches a module's kernels on the caller's stream and in its context, on any device.
#pragma once

#include <algorithm>
#include <atomic>
#include <mutex>
#include <string_view>
#include <vector>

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

inline void check_loading(Result result) {
  constexpr Result kOutOfMemory = 2;
  check(result, result == kOutOfMemory
                    ? "load the kernels (call warmup before the GPU's memory is filled)"
                    : "load the kernels (is the CUDA toolkit newer than the driver?)");
}

// Unlike its address, a context's number is never used again. 0 stands for none.
inline uint64_t context_of_current_stream(DLDevice device) {
  Context context;
  unsigned long long id;
  const bool found = driver().stream_get_context(current_stream(device.device_id), &context) == 0 &&
                     driver().context_get_id(context, &id) == 0;
  return found ? id + 1 : 0;
}

// Keeps the caller's context if it is on the device: it may be a green one, with a default stream
// and SMs of its own. Otherwise the device's primary context is current while this lives.
class CurrentContext {
 public:
  CurrentContext(int device, Context primary) {
    int current;
    pushed_ = driver().context_get_device(&current) != 0 || current != device;
    if (pushed_) check(driver().context_push(primary), "select the device");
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

// A module's kernels, loaded on each device when that device first needs it.
template <int kKernels>
class Program {
  struct Loaded {
    std::atomic<Context> primary{nullptr};  // set last
    int device;
    Function functions[kKernels];
  };

 public:
  explicit Program(const Kernel (&kernels)[kKernels]) : kernels_(kernels) {
    ffi::current_context = context_of_current_stream;
  }

  // One cubin, or one for each kernel with jit/compiler.py's separator between them.
  void attach(const void* image, size_t bytes) {
    image_ = {static_cast<const char*>(image), bytes};
  }

  // Makes a device current for as long as it lives.
  class Scope {
   public:
    Scope(Program& program, DLDevice device)
        : kernels_(program.kernels_),
          loaded_(program.load(device.device_id)),
          current_(loaded_.device, loaded_.primary),
          stream_(current_stream(device.device_id)) {}

    // With `overlap`, the kernel may start before the previous one ends, and must wait for it.
    template <class Parameters>
    void launch(int kernel, uint32_t blocks, Parameters& parameters, bool overlap) const {
      launch(kernel, blocks, kernels_[kernel].shared_bytes, parameters, overlap);
    }

    // `paired` blocks form clusters of two, from sm_90 on. An odd grid then gains a block.
    // `threads` makes the blocks smaller than the kernel's.
    template <class Parameters>
    void launch(int kernel, uint32_t blocks, uint32_t shared_bytes, Parameters& parameters,
                bool overlap, uint32_t paired = false, uint32_t threads = 0) const {
      LaunchAttribute attributes[] = {{kClusterSize, {2, 1, 1}}, {kProgrammaticLaunch, {1}}};
      const LaunchConfig config{{blocks + blocks % 2 * paired, 1, 1},
                                {threads ? threads : kernels_[kernel].threads, 1, 1},
                                shared_bytes,
                                stream_,
                                attributes + !paired,
                                paired + overlap};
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
    if (loaded.primary) return loaded;
    const std::lock_guard<std::mutex> lock(mutex_);
    if (loaded.primary) return loaded;

    int most_shared_bytes;
    Context primary;
    check(driver().device_get(&loaded.device, ordinal), "find the device");
    check(driver().device_get_attribute(&most_shared_bytes, kMostSharedBytes, loaded.device),
          "describe the device");
    check(driver().primary_context_retain(&primary, loaded.device), "open the device");
    const CurrentContext current(loaded.device, primary);
    // The driver may put off the real loading until any of these calls.
    while (!image_.empty()) {
      constexpr std::string_view kSeparator = "<the next kernel's cubin>";
      const size_t bytes = std::min(image_.find(kSeparator), image_.size());
      // An aligned copy that is never freed, since the driver may read it at any time.
      const void* cubin = std::memcpy(new char[bytes], image_.data(), bytes);
      Library library;
      check_loading(
          driver().library_load_data(&library, cubin, nullptr, nullptr, 0, nullptr, nullptr, 0));
      libraries_.push_back(library);
      image_.remove_prefix(std::min(bytes + kSeparator.size(), image_.size()));
    }
    ffi::require(!libraries_.empty(), "no cubin was attached");
    for (int i = 0; i < kKernels; ++i) {
      Function& function = loaded.functions[i];
      const Library library = libraries_[std::min<size_t>(i, libraries_.size() - 1)];
      void* resident;
      check_loading(driver().library_get_function(&function, library, kernels_[i].name));
      check_loading(driver().function_load(&resident, function));
      const int bytes = std::min<int>(kernels_[i].shared_bytes, most_shared_bytes);
      check(driver().function_set_attribute(kMaxDynamicSharedBytes, bytes, function, loaded.device),
            "reserve shared memory");
    }
    loaded.primary = primary;
    return loaded;
  }

  const Kernel* kernels_;
  std::string_view image_;
  std::vector<Library> libraries_;
  std::mutex mutex_;
  Loaded loaded_[kMaxDevices];
};

}  // namespace cuda
