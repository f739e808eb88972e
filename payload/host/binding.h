// Generated from tools/kernels/host/binding.h. Do not edit.
// Spares a call the checks that Python has made on a call like it.
//
//   repeat = bind(*header, *handles, first, scratch, *numbers);  launched = repeat(*handles, first)
//   fits = match(*header, *handles, first);                      would_pass = fits(*handles, first)
//
// host/pattern.h describes the header, the handles and `first`. `numbers` are the arguments of the
// module's `run` after its tensors, and are stored. Unless `scratch` is 0, the last tensor is a
// vector of that length, which each repeat allocates anew. Under a torch that cannot be read this
// way, `bind` and `match` return None.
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
inline Owned allocate(DLTensor prototype) {
  const auto allocator = TVMFFIEnvGetDLPackManagedTensorAllocator();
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
    scratch_length_ = Unpacker(values, std::min(count, 1), 1).integer("scratch");
    std::vector<TVMFFIAny> arguments(Module::kTensors);  // None
    arguments.insert(arguments.end(), values + 1, values + count);
    DLTensor tensors[Module::kTensors];
    const auto pass = [&](int position, const DLTensor& tensor) {
      require(position < Module::kTensors, "argument ", position, " is not a tensor");
      arguments[position].type_index = kTVMFFIDLTensorPtr;
      arguments[position].v_ptr = &(tensors[position] = tensor);
    };
    for (int i = 0; i < pattern_.size(); ++i) pass(pattern_.position(i), pattern_.tensor(i));
    if (scratch_length_) {
      DLTensor scratch = this->scratch();
      scratch.data = reinterpret_cast<void*>(256);  // It stands for an allocation's address.
      pass(kScratch, scratch);
    }
    device_ = Module::read(arguments.data(), arguments.size(), args_);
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
      scratch = allocate(this->scratch());
      if (!scratch || !scratch->dl_tensor.data) return false;
      Module::address(args, kScratch) =
          static_cast<char*>(scratch->dl_tensor.data) + scratch->dl_tensor.byte_offset;
    }
    Module::start(args, device_);
    return true;
  }

 private:
  static constexpr int kScratch = Module::kTensors - 1;

  DLTensor scratch() const {
    const DTypeInfo& dtype = info(Module::kLastDType);
    int64_t* const shape = const_cast<int64_t*>(&scratch_length_);
    return {nullptr, pattern_.device(), 1, {dtype.code, dtype.bits, 1}, shape};
  }

  Pattern pattern_;
  typename Module::Args args_;
  DLDevice device_;
  int64_t scratch_length_;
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
