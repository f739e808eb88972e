// Decides whether new tensors would pass the checks that Python made on earlier ones.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <vector>

#include "host/ffi.h"

namespace ffi {

inline int64_t address_of(const DLTensor& tensor) {
  return reinterpret_cast<intptr_t>(tensor.data) + tensor.byte_offset;
}

// Bytes from the first element to the end of the last.
inline int64_t span_of(const DLTensor& tensor) {
  int64_t last = 0;
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    if (tensor.shape[axis] == 0) return 0;
    last += (tensor.shape[axis] - 1) * tensor.strides[axis];
  }
  return (last + 1) * (tensor.dtype.bits / 8);
}

// What DLPack leaves out: whether the storage is still there and long enough, and whether torch
// negates it lazily. Asking torch from Python would take longer than the rest of a repeated call.
class Torch {
 public:
  Torch() {
    void* library = dlopen("libtorch_cpu.so", RTLD_NOW | RTLD_NOLOAD);
    const auto find = [library](auto& function, const char* name) {
      reinterpret_cast<void*&>(function) = library ? dlsym(library, name) : nullptr;
    };
    find(storage_size_, "aoti_torch_get_storage_size");
    find(storage_offset_, "aoti_torch_get_storage_offset");
    find(is_negated_, "_ZN2at6native6is_negERKNS_6TensorE");
  }

  // `handle` is the tensor's `_cdata`, which is all that an at::Tensor holds. Under a torch that
  // lacks one of the functions nothing is plain, so Python checks every call.
  bool is_plain(int64_t handle, const DLTensor& tensor, int64_t span) const {
    int64_t size, offset;
    if (!storage_size_ || !storage_offset_ || !is_negated_ || is_negated_(&handle) ||
        storage_size_(&handle, &size) != 0 || storage_offset_(&handle, &offset) != 0) {
      return false;
    }
    offset *= tensor.dtype.bits / 8;
    return span == 0 || (offset + span <= size && address_of(tensor) != offset);
  }

 private:
  int32_t (*storage_size_)(const void*, int64_t*);
  int32_t (*storage_offset_)(const void*, int64_t*);
  bool (*is_negated_)(const void*);
};

// A tensor's shape, strides, dtype and device.
class Layout {
 public:
  Layout() = default;  // of None

  explicit Layout(const DLTensor& tensor)
      : rank_(tensor.ndim), dtype_(tensor.dtype), device_(tensor.device) {
    require(rank_ >= 1 && rank_ <= kMostAxes && tensor.strides, "this tensor cannot be bound");
    std::copy_n(tensor.shape, rank_, shape_);
    std::copy_n(tensor.strides, rank_, strides_);
  }

  bool present() const { return rank_ >= 0; }
  int64_t length() const { return shape_[0]; }
  DLDevice device() const { return device_; }

  bool describes(const DLTensor& tensor, bool any_length) const {
    if (tensor.ndim != rank_ || !tensor.strides ||
        std::memcmp(&tensor.dtype, &dtype_, sizeof dtype_) != 0 ||
        std::memcmp(&tensor.device, &device_, sizeof device_) != 0) {
      return false;
    }
    for (int axis = 0; axis < rank_; ++axis) {
      if (tensor.shape[axis] != shape_[axis] && !(any_length && axis == 0)) return false;
      if (tensor.shape[axis] > 1 && tensor.strides[axis] != strides_[axis]) return false;
    }
    return true;
  }

  // What an allocator needs to make a dense tensor like this one.
  DLTensor prototype() const {
    return {nullptr, device_, rank_, dtype_, const_cast<int64_t*>(shape_), nullptr, 0};
  }

 private:
  static constexpr int kMostAxes = 4;

  int32_t rank_ = -1;
  DLDataType dtype_{};
  DLDevice device_{};
  int64_t shape_[kMostAxes];
  int64_t strides_[kMostAxes];
};

// The tensors of a checked call, and the context that it was planned for.
class Pattern {
 public:
  static constexpr int kMostTensors = 64;
  static constexpr int kHeader = 5;

  // Reads `count, written, lent, any_length, any_context`, and then `count` tensors or Nones.
  // Bit i of `written` says that the launch writes tensor i, and of `lent` that it is the caller's.
  // With `any_length` the first dimensions may change; Python checks that they fit each other.
  Pattern(const TVMFFIAny* values, int32_t available) {
    Unpacker header(values, std::min(available, kHeader), kHeader);
    const int64_t count = header.integer("count");
    written_ = header.integer("written");
    lent_ = header.integer("lent");
    any_length_ = header.boolean("any_length");
    const bool any_context = header.boolean("any_context");
    require(count >= 1 && count <= std::min(available - kHeader, kMostTensors), "there are not ",
            count, " tensors to bind");
    known_.reserve(count);
    for (const TVMFFIAny* value = values + kHeader; size() < count; ++value) {
      const DLTensor* tensor = as_tensor(*value);
      require(tensor || (value->type_index == kTVMFFINone && !(lent_ >> size() & 1)), "argument ",
              size(), " is not a tensor");
      known_.push_back(tensor ? Known{Layout(*tensor), address_of(*tensor), span_of(*tensor)}
                              : Known{});
    }
    one_context_ = !any_context && current_context;
    context_ = one_context_ ? current_context(known_[0].layout.device()) : 0;
  }

  int size() const { return known_.size(); }
  bool any_length() const { return any_length_; }

  // `values` are the tensors, and then the handle of each one that is lent. If they would pass the
  // same checks, their addresses have been stored.
  bool matches(const TVMFFIAny* values, int32_t count, int64_t* addresses) const {
    static const Torch torch;
    if (count != size() + __builtin_popcountll(lent_)) return false;
    const TVMFFIAny* handle = values + size();
    int64_t spans[kMostTensors];
    for (int i = 0; i < size(); ++i) {
      const Known& known = known_[i];
      const DLTensor* tensor = as_tensor(values[i]);
      addresses[i] = spans[i] = 0;
      if (!tensor) {
        if (values[i].type_index != kTVMFFINone || known.layout.present()) return false;
        continue;
      }
      if (!known.layout.describes(*tensor, any_length_)) return false;
      addresses[i] = address_of(*tensor);
      spans[i] = any_length_ ? span_of(*tensor) : known.span;
      if (spans[i] > 0 && addresses[i] == 0) return false;
      if (known.address % kAlignment == 0 && addresses[i] % kAlignment != 0) return false;
      if (lent_ >> i & 1) {
        if (handle->type_index != kTVMFFIInt) return false;
        if (!torch.is_plain(handle++->v_int64, *tensor, spans[i])) return false;
      }
    }
    for (int i = 0; i < size(); ++i) {
      if (!(written_ >> i & 1) || spans[i] == 0) continue;
      for (int j = 0; j < size(); ++j) {
        const int64_t distance = addresses[j] - addresses[i];
        const bool meet = j != i && spans[j] > 0 && -spans[j] < distance && distance < spans[i];
        if (meet && !met_alike(i, j, distance, values)) return false;
      }
    }
    return !one_context_ || context_ == current_context(known_[0].layout.device());
  }

 private:
  static constexpr int kAlignment = 16;  // The most that a launcher asks for.

  struct Known {
    Layout layout;
    int64_t address = 0;
    int64_t span = 0;
  };

  // Whether an overlap is harmless depends on the two layouts and their distance alone, so those
  // of the checked call are known to be. A state that is updated in place may have any length.
  bool met_alike(int i, int j, int64_t distance, const TVMFFIAny* values) const {
    const Known &first = known_[i], &second = known_[j];
    if (first.span == 0 || second.span == 0 || distance != second.address - first.address) {
      return false;
    }
    const DLTensor &a = *as_tensor(values[i]), &b = *as_tensor(values[j]);
    return (a.shape[0] == first.layout.length() && b.shape[0] == second.layout.length()) ||
           (distance == 0 && a.strides[0] == b.strides[0]);
  }

  std::vector<Known> known_;
  uint64_t written_, lent_, context_;
  bool any_length_, one_context_;
};

}  // namespace ffi
