// Generated from tools/kernels/host/binding.h. Do not edit.
// Spares a call the checks that Python has made on a call like it.
//
//   repeat = bind(*header, *handles, *arguments);   launched = repeat(*handles, first_tensor)
//   fits = match(*header, *handles, first_tensor);  would_pass = fits(*handles, first_tensor)
//
// host/pattern.h describes the header and the handles. `arguments` are those of the module's `run`.
// Its numbers are stored. One tensor that has no handle may be scratch space, a vector that each
// repeat allocates anew. Under a torch that cannot be read this way, `bind` and `match` return None.
//
// Both functions hold values only and never change, so they keep no tensor alive and need no lock.
#pragma once

#include <memory>

#include "host/pattern.h"

namespace ffi {

struct Release {
  void operator()(DLManagedTensorVersioned* tensor) const {
    if (tensor->deleter) tensor->deleter(tensor);
  }
};
using Owned = std::unique_ptr<DLManagedTensorVersioned, Release>;

// A vector from the caller's allocator, or null.
inline Owned allocate(DLDevice device, DLDataType dtype, int64_t length) {
  const auto allocator = TVMFFIEnvGetDLPackManagedTensorAllocator();
  DLTensor prototype{nullptr, device, 1, dtype, &length, nullptr, 0};
  DLManagedTensorVersioned* tensor = nullptr;
  const auto ignore_error = [](void*, const char*, const char*) {};
  if (!allocator || allocator(&prototype, &tensor, nullptr, ignore_error) != 0) return nullptr;
  return Owned(tensor);
}

class Match {
 public:
  Match(const TVMFFIAny* values, int32_t count) : pattern_(values, count) {}

  bool operator()(const TVMFFIAny* values, int32_t count) const {
    int64_t addresses[Pattern::kMostTensors];
    return pattern_.matches(values, count, addresses);
  }

 private:
  Pattern pattern_;
};

// The generator writes `Module`. It unpacks a call into `Args`, finds an argument's address in
// them, and launches.
template <class Module>
class Binding {
 public:
  Binding(const TVMFFIAny* values, int32_t count) : pattern_(values, count) {
    require(!pattern_.any_length(), "a binding holds one shape");
    values += pattern_.arguments_read();
    count -= pattern_.arguments_read();
    device_ = Module::read(values, count, args_);
    for (int i = 0, handle = 0; i < count; ++i) {
      if (handle < pattern_.size() && pattern_.position(handle) == i) {
        ++handle;
      } else if (const DLTensor* tensor = as_tensor(values[i])) {
        require(!scratch_length_ && tensor->ndim == 1, "only one vector can be scratch space");
        scratch_position_ = i;
        scratch_dtype_ = tensor->dtype;
        scratch_length_ = tensor->shape[0];
      }
    }
  }

  // False if nothing was launched, and the caller must take the long way. That also holds when the
  // scratch space cannot be had, so that the error which the caller sees is the allocator's own.
  bool operator()(const TVMFFIAny* values, int32_t count) const {
    int64_t addresses[Pattern::kMostTensors];
    if (!pattern_.matches(values, count, addresses)) return false;
    typename Module::Args args = args_;
    for (int i = 0; i < pattern_.size(); ++i) {
      Module::address(args, pattern_.position(i)) = reinterpret_cast<void*>(addresses[i]);
    }
    Owned scratch;
    if (scratch_length_) {
      scratch = allocate(device_, scratch_dtype_, scratch_length_);
      if (!scratch || !scratch->dl_tensor.data) return false;
      Module::address(args, scratch_position_) =
          static_cast<char*>(scratch->dl_tensor.data) + scratch->dl_tensor.byte_offset;
    }
    Module::start(args, device_);
    return true;
  }

 private:
  Pattern pattern_;
  typename Module::Args args_;
  DLDevice device_;
  int scratch_position_ = 0;
  DLDataType scratch_dtype_{};
  int64_t scratch_length_ = 0;
};

// The body of a module's exported `bind` or `match`: returns a `Function` to Python.
template <class Function>
int make_function(const TVMFFIAny* values, int32_t count, TVMFFIAny* result) {
  const auto call = [](void* self, const TVMFFIAny* tensors, int32_t given, TVMFFIAny* answer) {
    return guarded([&] {
      answer->v_int64 = (*static_cast<const Function*>(self))(tensors, given);
      answer->type_index = kTVMFFIBool;
    });
  };
  const auto destroy = [](void* self) { delete static_cast<Function*>(self); };
  return guarded([&] {
    result->type_index = kTVMFFINone;
    if (!torch().found) return;
    auto function = std::make_unique<Function>(values, count);
    if (TVMFFIFunctionCreate(function.get(), call, destroy, &result->v_ptr) != 0) {
      throw std::bad_alloc();
    }
    function.release();
    result->type_index = kTVMFFIFunction;
  });
}

}  // namespace ffi
