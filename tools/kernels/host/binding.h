// Spares a call the checks that Python has made on a call like it.
//
//   repeat = bind(*header, *arguments);    launched = repeat(*tensors, *handles)
//   fits = match(*header, *tensors);       would_pass = fits(*tensors, *handles)
//
// host/pattern.h describes the header and the handles. `arguments` are those of the module's `run`,
// and `repeat` takes new tensors in place of the first ones. Later numbers are stored, and one later
// tensor may be scratch space, which each repeat allocates anew.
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

// A dense tensor from the caller's allocator, or null.
inline Owned allocate(const Layout& layout) {
  const auto allocator = TVMFFIEnvGetDLPackManagedTensorAllocator();
  DLTensor prototype = layout.prototype();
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
    values += Pattern::kHeader;
    count -= Pattern::kHeader;
    device_ = Module::read(values, count, args_);
    for (int i = pattern_.size(); i < count; ++i) {
      if (const DLTensor* tensor = as_tensor(values[i])) {
        require(!scratch_.present(), "only one argument can be scratch space");
        scratch_ = Layout(*tensor);
        scratch_position_ = i;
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
      Module::address(args, i) = reinterpret_cast<void*>(addresses[i]);
    }
    Owned scratch;
    if (scratch_.present()) {
      scratch = allocate(scratch_);
      if (!scratch || !scratch->dl_tensor.data) return false;
      const int64_t address = address_of(scratch->dl_tensor);
      Module::address(args, scratch_position_) = reinterpret_cast<void*>(address);
    }
    Module::start(args, device_);
    return true;
  }

 private:
  Pattern pattern_;
  typename Module::Args args_;
  DLDevice device_;
  Layout scratch_;
  int scratch_position_ = 0;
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
    auto function = std::make_unique<Function>(values, count);
    if (TVMFFIFunctionCreate(function.get(), call, destroy, &result->v_ptr) != 0) {
      throw std::bad_alloc();
    }
    function.release();
    result->type_index = kTVMFFIFunction;
  });
}

}  // namespace ffi
