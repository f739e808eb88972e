// Reads a tensor from torch itself. That is quicker than DLPack, and shows what DLPack leaves out:
// whether the storage is still there and long enough, and whether torch negates it lazily.
#pragma once

#include <dlfcn.h>

#include <cstdint>

namespace ffi {

struct TorchTensor {
  int32_t dtype, device_type, device_index;  // by torch's numbers
  int64_t rank, *shape, *strides;
  int64_t address, offset, storage_bytes;  // The offset is in elements.
};

// All but `is_neg` belong to torch's stable C interface.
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

  bool found = true;
  size_t (*element_size)(int32_t dtype);

 private:
  template <class Value>
  using Getter = int32_t (*)(const void*, Value*);  // 0 is success

  Getter<int32_t> layout_, dtype_, device_type_, device_index_;
  Getter<int64_t> rank_, address_, offset_, storage_bytes_;
  Getter<int64_t*> shape_, strides_;
  bool (*is_negated_)(const void*);
};

inline const Torch& torch() {
  static const Torch opened;
  return opened;
}

}  // namespace ffi
