// Decides whether new tensors would pass the checks that Python made on earlier ones.
#pragma once

#include <algorithm>
#include <vector>

#include "host/ffi.h"
#include "host/torch_tensor.h"

namespace ffi {

// The tensors of a checked call, and the context that it was planned for.
class Pattern {
 public:
  static constexpr int kMostTensors = 63;

  // Reads `present, written, any_length, prepared`, a handle for each tensor that is present,
  // and the first tensor itself. The first two have a bit for each argument of the launcher. With
  // `any_length` first dimensions may change, and Python checks that they fit each other. A
  // `prepared` call keeps its plan in any context, and pays no heed to autograd.
  Pattern(const TVMFFIAny* values, int32_t count) {
    Unpacker header(values, std::min(count, kHeader), kHeader);
    const int64_t present = header.integer("present"), written = header.integer("written");
    any_length_ = header.boolean("any_length");
    prepared_ = header.boolean("prepared");
    const int handles = __builtin_popcountll(present);
    require(present > 0 && count > kHeader + handles && as_tensor(values[kHeader + handles]),
            "a binding needs its tensors' handles, and then a tensor");
    Unpacker unpack(values + kHeader, handles, handles);
    known_.reserve(handles);
    for (int position = 0; present >> position; ++position) {
      if (!(present >> position & 1)) continue;
      TorchTensor tensor;
      require(torch().read(unpack.integer("a handle"), tensor) && tensor.rank >= 1 &&
                  tensor.rank <= kMostAxes,
              "argument ", position, " cannot be bound");
      known_.emplace_back(tensor, position, written >> position & 1);
    }
    device_ = as_tensor(values[kHeader + handles])->device;
    context_ = context();
  }

  int size() const { return known_.size(); }
  int position(int index) const { return known_[index].position; }
  int arguments_read() const { return kHeader + size() + 1; }
  DLDevice device() const { return device_; }
  bool any_length() const { return any_length_; }

  // A checked tensor, as a launcher reads it.
  DLTensor tensor(int index) const {
    Known& known = const_cast<Known&>(known_[index]);
    return {reinterpret_cast<void*>(known.address), device_,     known.rank,
            torch().dlpack_dtype(known.dtype),      known.shape, known.strides};
  }

  // `values` are the handles, and the first tensor, from which tvm-ffi finds the caller's stream
  // and allocator. If they would pass the same checks, their addresses have been stored.
  bool matches(const TVMFFIAny* values, int32_t count, int64_t* addresses) const {
    if (count != size() + 1) return false;
    TorchTensor tensors[kMostTensors];
    int64_t spans[kMostTensors];
    const bool tracked = !prepared_ && torch().grad_enabled();
    for (int i = 0; i < size(); ++i) {
      const Known& known = known_[i];
      TorchTensor& tensor = tensors[i];
      if (values[i].type_index != kTVMFFIInt || !torch().read(values[i].v_int64, tensor) ||
          !known.describes(tensor, any_length_) ||
          (tracked && torch().requires_grad(values[i].v_int64))) {
        return false;
      }
      addresses[i] = tensor.address;
      spans[i] = any_length_ ? known.span_of(tensor) : known.span;
      const int64_t start = tensor.offset * known.element_size;
      if (spans[i] > 0 && (tensor.address == start || tensor.address == 0 ||
                           start + spans[i] > tensor.storage_bytes)) {
        return false;
      }
      if (known.address % kAlignment == 0 && tensor.address % kAlignment != 0) return false;
    }
    for (int i = 0; i < size(); ++i) {
      if (!known_[i].written || spans[i] == 0) continue;
      for (int j = 0; j < size(); ++j) {
        const int64_t distance = addresses[j] - addresses[i];
        const bool meet = j != i && spans[j] > 0 && -spans[j] < distance && distance < spans[i];
        if (meet && !met_alike(known_[i], known_[j], tensors[i], tensors[j])) return false;
      }
    }
    return context_ == context();
  }

 private:
  static constexpr int kHeader = 4, kMostAxes = 5;
  static constexpr int kAlignment = 16;  // The most that a launcher asks for.

  struct Known {
    Known(const TorchTensor& tensor, int position, bool written)
        : position(position),
          written(written),
          dtype(tensor.dtype),
          device_type(tensor.device_type),
          device_index(tensor.device_index),
          rank(tensor.rank),
          element_size(torch().element_size(dtype)),
          address(tensor.address),
          span(span_of(tensor)) {
      std::copy_n(tensor.shape, rank, shape);
      std::copy_n(tensor.strides, rank, strides);
    }

    bool describes(const TorchTensor& tensor, bool any_length) const {
      if (tensor.rank != rank || tensor.dtype != dtype || tensor.device_type != device_type ||
          tensor.device_index != device_index) {
        return false;
      }
      for (int axis = 0; axis < rank; ++axis) {
        if (tensor.shape[axis] != shape[axis] && !(any_length && axis == 0)) return false;
        if (tensor.shape[axis] > 1 && tensor.strides[axis] != strides[axis]) return false;
      }
      return true;
    }

    // Bytes from the first element to the end of the last.
    int64_t span_of(const TorchTensor& tensor) const {
      int64_t last = 0;
      for (int axis = 0; axis < rank; ++axis) {
        if (tensor.shape[axis] == 0) return 0;
        last += (tensor.shape[axis] - 1) * tensor.strides[axis];
      }
      return (last + 1) * element_size;
    }

    int position;
    bool written;
    int32_t dtype, device_type, device_index, rank, element_size;
    int64_t address, span, shape[kMostAxes], strides[kMostAxes];
  };

  // Whether an overlap is harmless depends on the two layouts and their distance alone, so those
  // of the checked call are known to be. A state that is updated in place may have any length.
  static bool met_alike(const Known& first, const Known& second, const TorchTensor& a,
                        const TorchTensor& b) {
    const int64_t distance = b.address - a.address;
    return first.span > 0 && second.span > 0 && distance == second.address - first.address &&
           ((a.shape[0] == first.shape[0] && b.shape[0] == second.shape[0]) ||
            (distance == 0 && a.strides[0] == b.strides[0]));
  }

  uint64_t context() const { return current_context && !prepared_ ? current_context(device_) : 0; }

  std::vector<Known> known_;
  DLDevice device_;
  uint64_t context_;
  bool any_length_, prepared_;
};

}  // namespace ffi
