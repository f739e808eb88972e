// Generated from tools/kernels/host/binding.h. Do not edit.
// Repeats a call that Python has checked, on other tensors that would pass the same checks.
//
//   repeat = bind(given, written, *arguments)
//   launched = repeat(*tensors)
//
// `arguments` are those of the module's `run`. The first `given` are tensors or None, and `repeat`
// takes new ones in their place. Bit i of `written` says that the launch writes argument i. Later
// numbers are stored, and one later tensor may be scratch space, which each repeat allocates anew.
//
// A binding holds values only and never changes, so it keeps no tensor alive and needs no lock.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "host/ffi.h"

namespace ffi {

struct Release {
  void operator()(DLManagedTensorVersioned* tensor) const {
    if (tensor->deleter) tensor->deleter(tensor);
  }
};
using Owned = std::unique_ptr<DLManagedTensorVersioned, Release>;

inline int64_t address_of(const DLTensor& tensor) {
  return reinterpret_cast<intptr_t>(tensor.data) + tensor.byte_offset;
}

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

  // A dense tensor like this one from the caller's allocator, or null.
  Owned allocate() const {
    const auto allocator = TVMFFIEnvGetDLPackManagedTensorAllocator();
    DLTensor prototype{nullptr, device_, rank_, dtype_, const_cast<int64_t*>(shape_), nullptr, 0};
    DLManagedTensorVersioned* tensor = nullptr;
    const auto ignore_error = [](void*, const char*, const char*) {};
    if (!allocator || allocator(&prototype, &tensor, nullptr, ignore_error) != 0) return nullptr;
    return Owned(tensor);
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

// The tensors of a checked call.
class Pattern {
 public:
  static constexpr int kMostTensors = 64;

  Pattern(const TVMFFIAny* values, int64_t count, uint64_t written) : written_(written) {
    require(count <= kMostTensors, "cannot bind ", count, " tensors");
    for (int i = 0; i < count; ++i) {
      const DLTensor* tensor = as_tensor(values[i]);
      require(tensor || values[i].type_index == kTVMFFINone, "argument ", i, " is not a tensor");
      known_.push_back(tensor ? Known{Layout(*tensor), address_of(*tensor)} : Known{});
    }
  }

  // Whether these would pass the same checks. If so, their addresses have been stored.
  bool matches(const TVMFFIAny* values, int32_t count, int64_t* addresses) const {
    if (static_cast<size_t>(count) != known_.size()) return false;
    for (int i = 0; i < count; ++i) {
      const DLTensor* tensor = as_tensor(values[i]);
      const auto& [layout, address] = known_[i];
      addresses[i] = tensor ? address_of(*tensor) : 0;
      const bool alike = tensor ? layout.describes(*tensor)
                                : values[i].type_index == kTVMFFINone && !layout.present();
      if (!alike || (address % kAlignment == 0 && addresses[i] % kAlignment != 0)) return false;
    }
    // Whether an overlap is harmless depends on the two layouts and their distance alone, so the
    // distances of the checked call are known to be.
    for (int i = 0; i < count; ++i) {
      if (!(written_ >> i & 1) || known_[i].layout.span() == 0) continue;
      for (int j = 0; j < count; ++j) {
        const int64_t distance = addresses[j] - addresses[i], span = known_[j].layout.span();
        const bool meet = span > 0 && -span < distance && distance < known_[i].layout.span();
        if (meet && distance != known_[j].address - known_[i].address) return false;
      }
    }
    return true;
  }

 private:
  static constexpr int kAlignment = 16;  // The most that a launcher asks for.

  struct Known {
    Layout layout;
    int64_t address = 0;
  };

  std::vector<Known> known_;
  uint64_t written_;
};

// The generator writes `Module`. It unpacks a call into `Args`, finds an argument's address in
// them, and launches.
template <class Module>
class Binding {
 public:
  Binding(const TVMFFIAny* values, int32_t count, int64_t given, uint64_t written)
      : pattern_(values, given, written), device_(Module::read(values, count, args_)) {
    for (int i = given; i < count; ++i) {
      if (const DLTensor* tensor = as_tensor(values[i])) {
        require(!scratch_.present(), "only one argument can be scratch space");
        scratch_ = Layout(*tensor);
        scratch_position_ = i;
      }
    }
  }

  // False if nothing was launched, and the caller must take the long way. That also holds when the
  // scratch space cannot be had, so that the error which the caller sees is the allocator's own.
  bool repeat(const TVMFFIAny* values, int32_t count) const {
    int64_t addresses[Pattern::kMostTensors];
    if (!pattern_.matches(values, count, addresses)) return false;
    typename Module::Args args = args_;
    for (int i = 0; i < count; ++i) {
      Module::address(args, i) = reinterpret_cast<void*>(addresses[i]);
    }
    Owned scratch;
    if (scratch_.present()) {
      scratch = scratch_.allocate();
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

// The body of a module's exported `bind`.
template <class Module>
int bind(const TVMFFIAny* values, int32_t count, TVMFFIAny* result) {
  const auto repeat = [](void* self, const TVMFFIAny* tensors, int32_t given, TVMFFIAny* launched) {
    return guarded([&] {
      launched->v_int64 = static_cast<const Binding<Module>*>(self)->repeat(tensors, given);
      launched->type_index = kTVMFFIBool;
    });
  };
  const auto destroy = [](void* self) { delete static_cast<Binding<Module>*>(self); };
  return guarded([&] {
    Unpacker header(values, std::min(count, 2), 2);
    const int64_t given = header.integer("given"), written = header.integer("written");
    require(given >= 0 && given <= count - 2, "there are not ", given, " tensors to bind");
    auto binding = std::make_unique<Binding<Module>>(values + 2, count - 2, given, written);
    if (TVMFFIFunctionCreate(binding.get(), repeat, destroy, &result->v_ptr) != 0) {
      throw std::bad_alloc();
    }
    binding.release();
    result->type_index = kTVMFFIFunction;
  });
}

}  // namespace ffi
