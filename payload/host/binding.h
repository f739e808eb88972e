// Generated from tools/kernels/host/binding.h. Do not edit.
// Repeats a call that Python has checked, on other tensors that would pass the same checks.
//
//   repeat = bind(given, written, *arguments)
//   launched = repeat(*tensors)
//
// `arguments` are those of the module's `run`. The first `given` are tensors or None, and `repeat`
// takes new ones in their place. Bit i of `written` says that the launch writes argument i. Later
// numbers are stored, and a later tensor is scratch space, which each repeat allocates anew.
//
// A binding holds values only and never changes, so it keeps no tensor alive and needs no lock.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "host/ffi.h"

namespace ffi {

// What Python's checks can learn about a tensor, but for its address and torch's own flags.
class Layout {
 public:
  Layout() = default;  // of None

  explicit Layout(const DLTensor& tensor)
      : rank_(tensor.ndim), dtype_(tensor.dtype), device_(tensor.device) {
    require(rank_ <= kMostAxes && (rank_ == 0 || tensor.strides), "this tensor cannot be bound");
    std::copy_n(tensor.shape, rank_, shape_);
    std::copy_n(tensor.strides, rank_, strides_);
    int64_t last = 0;
    for (int axis = 0; axis < rank_; ++axis) last += (shape_[axis] - 1) * strides_[axis];
    span_ = std::count(shape_, shape_ + rank_, 0) ? 0 : (last + 1) * (dtype_.bits / 8);
  }

  bool present() const { return rank_ >= 0; }

  // Bytes from the first element to the end of the last.
  int64_t span() const { return span_; }

  bool describes(const DLTensor& tensor) const {
    if (tensor.ndim != rank_ || (rank_ > 0 && !tensor.strides) ||
        std::memcmp(&tensor.dtype, &dtype_, sizeof dtype_) != 0 ||
        std::memcmp(&tensor.device, &device_, sizeof device_) != 0) {
      return false;
    }
    for (int axis = 0; axis < rank_; ++axis) {
      if (tensor.shape[axis] != shape_[axis] || tensor.strides[axis] != strides_[axis]) {
        return false;
      }
    }
    return true;
  }

  // A tensor like this one from the caller's allocator, or null.
  DLManagedTensorVersioned* allocate() const {
    const auto allocator = TVMFFIEnvGetDLPackManagedTensorAllocator();
    DLTensor prototype{nullptr, device_, rank_, dtype_, const_cast<int64_t*>(shape_), nullptr, 0};
    DLManagedTensorVersioned* tensor = nullptr;
    const auto ignore_error = [](void*, const char*, const char*) {};
    return allocator && allocator(&prototype, &tensor, nullptr, ignore_error) == 0 ? tensor
                                                                                   : nullptr;
  }

 private:
  static constexpr int kMostAxes = 6;

  int32_t rank_ = -1;
  DLDataType dtype_{};
  DLDevice device_{};
  int64_t span_ = 0;
  int64_t shape_[kMostAxes];
  int64_t strides_[kMostAxes];
};

class Binding {
 public:
  Binding(TVMFFISafeCallType run, const TVMFFIAny* values, int32_t count) : run_(run) {
    Unpacker header(values, std::min(count, 2), 2);
    const int64_t given = header.integer("given");
    written_ = header.integer("written");
    values += 2;
    count -= 2;
    require(count <= kMostArguments && given >= 0 && given <= count, "cannot bind ", given, " of ",
            count, " arguments");

    given_.resize(given);
    for (int i = 0; i < given; ++i) {
      if (const DLTensor* tensor = as_tensor(values[i])) {
        given_[i] = {Layout(*tensor), address_of(*tensor)};
      } else if (values[i].type_index != kTVMFFINone) {
        fail("TypeError", "argument ", i, " must be a tensor or None");
      }
    }
    stored_.assign(values + given, values + count);
    for (int i = given; i < count; ++i) {
      const int32_t type = values[i].type_index;
      if (as_tensor(values[i]) && !scratch_.present()) {
        scratch_ = Layout(*as_tensor(values[i]));
        scratch_index_ = i;
      } else if (type != kTVMFFINone && type != kTVMFFIInt && type != kTVMFFIBool &&
                 type != kTVMFFIFloat) {
        fail("TypeError", "argument ", i, " must be a number, None or the only scratch tensor");
      }
    }
  }

  // The result is False if nothing was launched, and the caller must take the long way. That also
  // holds when the scratch space cannot be had, so that the error is the allocator's own.
  int repeat(const TVMFFIAny* values, int32_t count, TVMFFIAny* result) const noexcept {
    result->type_index = kTVMFFIBool;
    result->v_int64 = false;
    if (!accepts(values, count)) return 0;

    TVMFFIAny arguments[kMostArguments];
    const TVMFFIAny* end =
        std::copy(stored_.begin(), stored_.end(), std::copy_n(values, count, arguments));
    DLManagedTensorVersioned* scratch = nullptr;
    if (scratch_.present()) {
      if (!(scratch = scratch_.allocate())) return 0;
      arguments[scratch_index_].type_index = kTVMFFIDLTensorPtr;
      arguments[scratch_index_].v_ptr = &scratch->dl_tensor;
    }
    result->v_int64 = true;
    const int status = run_(nullptr, arguments, end - arguments, nullptr);
    if (scratch && scratch->deleter) scratch->deleter(scratch);
    return status;
  }

 private:
  static constexpr int kMostArguments = 64;
  static constexpr int kAlignment = 16;  // The most that a launcher asks for.

  struct Given {
    Layout layout;
    int64_t address = 0;
  };

  static int64_t address_of(const DLTensor& tensor) {
    return reinterpret_cast<intptr_t>(tensor.data) + tensor.byte_offset;
  }

  bool accepts(const TVMFFIAny* values, int32_t count) const {
    if (static_cast<size_t>(count) != given_.size()) return false;
    int64_t addresses[kMostArguments];
    for (int i = 0; i < count; ++i) {
      const DLTensor* tensor = as_tensor(values[i]);
      const auto& [layout, address] = given_[i];
      addresses[i] = tensor ? address_of(*tensor) : 0;
      const bool alike = tensor ? layout.describes(*tensor)
                                : values[i].type_index == kTVMFFINone && !layout.present();
      if (!alike || (address % kAlignment == 0 && addresses[i] % kAlignment != 0)) return false;
    }
    // Whether an overlap is harmless depends on the two layouts and their distance alone, so the
    // distances of the bound call are known to be.
    for (int i = 0; i < count; ++i) {
      if (!(written_ >> i & 1) || given_[i].layout.span() == 0) continue;
      for (int j = 0; j < count; ++j) {
        const int64_t distance = addresses[j] - addresses[i], span = given_[j].layout.span();
        const bool meet = span > 0 && -span < distance && distance < given_[i].layout.span();
        if (meet && distance != given_[j].address - given_[i].address) return false;
      }
    }
    return true;
  }

  TVMFFISafeCallType run_;
  uint64_t written_;
  std::vector<Given> given_;
  std::vector<TVMFFIAny> stored_;
  Layout scratch_;
  int scratch_index_ = 0;
};

// The body of a module's exported `bind`.
inline int bind(TVMFFISafeCallType run, const TVMFFIAny* values, int32_t count, TVMFFIAny* result) {
  const auto repeat = [](void* self, const TVMFFIAny* tensors, int32_t given, TVMFFIAny* launched) {
    return static_cast<const Binding*>(self)->repeat(tensors, given, launched);
  };
  const auto destroy = [](void* self) { delete static_cast<Binding*>(self); };
  return guarded([&] {
    auto binding = std::make_unique<Binding>(run, values, count);
    if (TVMFFIFunctionCreate(binding.get(), repeat, destroy, &result->v_ptr) != 0) {
      throw std::bad_alloc();
    }
    binding.release();
    result->type_index = kTVMFFIFunction;
  });
}

}  // namespace ffi
