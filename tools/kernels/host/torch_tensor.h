// Reads a tensor from torch itself. That is quicker than DLPack, and shows what DLPack leaves out:
// whether the storage is still there and long enough, a lazy negation, and autograd's flag.
#pragma once

#include <dlfcn.h>

#include <iterator>

#include "host/ffi.h"

namespace ffi {

struct TorchTensor {
  int32_t dtype, device_type, device_index;  // by torch's numbers
  int64_t rank, *shape, *strides;
  int64_t address, offset, storage_bytes;  // The offset is in elements.
};

// The functions with plain names belong to torch's stable C interface.
class Torch {
 public:
  Torch() {
    void* library = dlopen("libtorch_cpu.so", RTLD_NOW | RTLD_NOLOAD);
    const auto find = [&](auto& function, const char* name) {
      reinterpret_cast<void*&>(function) = library ? dlsym(library, name) : nullptr;
      found = found && function;
    };
    find(element_size, "aoti_torch_dtype_element_size");
    find(layout_, "aoti_torch_get_layout");
    find(dtype_, "aoti_torch_get_dtype");
    find(device_type_, "aoti_torch_get_device_type");
    find(device_index_, "aoti_torch_get_device_index");
    find(rank_, "aoti_torch_get_dim");
    find(shape_, "aoti_torch_get_sizes");
    find(strides_, "aoti_torch_get_strides");
    find(address_, "aoti_torch_get_data_ptr");
    find(offset_, "aoti_torch_get_storage_offset");
    find(storage_bytes_, "aoti_torch_get_storage_size");
    find(is_negated_, "_ZN2at6native6is_negERKNS_6TensorE");
    find(requires_grad_, "_ZNK3c1010TensorImpl13requires_gradEv");
    find(grad_enabled, "aoti_torch_grad_mode_is_enabled");
    for (size_t i = 0; i < std::size(kDTypes); ++i) {
      int32_t (*number)();
      find(number, (std::string("aoti_torch_dtype_") + kDTypes[i].name).c_str());
      dtypes_[i] = number ? number() : -1;
    }
  }

  // `handle` is the tensor's `_cdata`, which is all that an at::Tensor holds. False unless it is
  // strided, and its memory holds its elements as they are.
  bool read(int64_t handle, TorchTensor& out) const {
    const void* tensor = &handle;
    int32_t layout;
    return !layout_(tensor, &layout) && layout == 0 && !is_negated_(tensor) &&
           !dtype_(tensor, &out.dtype) && !device_type_(tensor, &out.device_type) &&
           !device_index_(tensor, &out.device_index) && !rank_(tensor, &out.rank) &&
           !shape_(tensor, &out.shape) && !strides_(tensor, &out.strides) &&
           !address_(tensor, &out.address) && !offset_(tensor, &out.offset) &&
           !storage_bytes_(tensor, &out.storage_bytes);
  }

  bool requires_grad(int64_t handle) const { return requires_grad_(handle); }

  // One that no launcher takes has no bits.
  DLDataType dlpack_dtype(int32_t dtype) const {
    for (size_t i = 0; i < std::size(kDTypes); ++i) {
      if (dtypes_[i] == dtype) return {kDTypes[i].code, kDTypes[i].bits, 1};
    }
    return {};
  }

  bool found = true;
  bool (*grad_enabled)();
  size_t (*element_size)(int32_t dtype);

 private:
  template <class Value>
  using Getter = int32_t (*)(const void*, Value*);  // 0 is success

  Getter<int32_t> layout_, dtype_, device_type_, device_index_;
  Getter<int64_t> rank_, address_, offset_, storage_bytes_;
  Getter<int64_t*> shape_, strides_;
  bool (*is_negated_)(const void*);
  bool (*requires_grad_)(int64_t handle);
  int32_t dtypes_[std::size(kDTypes)];
};

inline const Torch& torch() {
  static const Torch opened;
  return opened;
}

}  // namespace ffi
