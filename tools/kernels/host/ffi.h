// The boundary between Python and a launcher: errors, and the checked unpacking of arguments.
// It uses tvm-ffi's C ABI alone, because the C++ headers add seconds to every build.
#pragma once

#include <tvm/ffi/c_api.h>
#include <tvm/ffi/extra/c_env_api.h>

#include <cstring>
#include <exception>
#include <new>
#include <string>
#include <type_traits>

#include "common/tensor.h"

#define FFI_EXPORT(name)                                                  \
  extern "C" __attribute__((visibility("default"))) int __tvm_ffi_##name( \
      void*, const TVMFFIAny* values, int32_t count, [[maybe_unused]] TVMFFIAny* result)

namespace ffi {

// Thrown by a launcher, raised in Python. `kind` names a built-in exception class.
struct Error {
  const char* kind;
  std::string message;
};

struct DTypeInfo {
  uint8_t code;
  uint8_t bits;
  const char* name;
};

// In the order of DType.
constexpr DTypeInfo kDTypes[] = {
    {kDLFloat, 32, "float32"},
    {kDLBfloat, 16, "bfloat16"},
    {kDLFloat, 16, "float16"},
    {kDLFloat8_e4m3fn, 8, "float8_e4m3fn"},
    {kDLFloat8_e5m2, 8, "float8_e5m2"},
    {kDLInt, 32, "int32"},
    {kDLInt, 64, "int64"},
    {kDLBool, 8, "bool"},
    {kDLUInt, 8, "uint8"},
};

constexpr const DTypeInfo& info(DType dtype) { return kDTypes[static_cast<int>(dtype)]; }

template <class Part>
void append(std::string& text, const Part& part) {
  if constexpr (std::is_same_v<Part, DType>) {
    text += info(part).name;
  } else if constexpr (std::is_same_v<Part, DLDevice>) {
    text += part.device_type == kDLCPU ? "cpu:" : part.device_type == kDLCUDA ? "cuda:" : "other:";
    text += std::to_string(part.device_id);
  } else if constexpr (std::is_arithmetic_v<Part> || std::is_enum_v<Part>) {
    text += std::to_string(part);
  } else {
    text += part;
  }
}

// Throws an Error whose message is the parts joined: strings, numbers, dtypes and devices.
template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const char* kind, Parts... parts) {
  std::string message;
  (append(message, parts), ...);
  throw Error{kind, message};
}

// The message is only put together on failure.
template <class... Parts>
inline void require(bool condition, const Parts&... parts) {
  if (!condition) fail("ValueError", parts...);
}

// The caller's current stream on a device.
inline void* stream(DLDevice device) {
  return TVMFFIEnvGetStream(device.device_type, device.device_id);
}

// Names the context that a launch on a device would run in. A CUDA module sets it.
inline uint64_t (*current_context)(DLDevice) = nullptr;

// Runs an exported function's body: no C++ exception may cross the C ABI.
template <class Body>
int guarded(Body body) noexcept {
  try {
    body();
    return 0;
  } catch (const Error& error) {
    TVMFFIErrorSetRaisedFromCStr(error.kind, error.message.c_str());
  } catch (const std::bad_alloc&) {
    TVMFFIErrorSetRaisedFromCStr("MemoryError", "the launcher ran out of host memory");
  } catch (const std::exception& error) {
    TVMFFIErrorSetRaisedFromCStr("RuntimeError", error.what());
  }
  return -1;
}

// Null for a value of any other type.
inline const DLTensor* as_tensor(const TVMFFIAny& value) {
  if (value.type_index == kTVMFFIDLTensorPtr) return static_cast<const DLTensor*>(value.v_ptr);
  if (value.type_index != kTVMFFITensor) return nullptr;
  return reinterpret_cast<const DLTensor*>(value.v_obj + 1);  // It follows the header.
}

// A symbolic dimension. The first tensor that has it fixes its size; the others must agree.
struct Dim {
  const char* name;
  int64_t size = 0;
  const char* origin = nullptr;

  void bind(const char* source, int64_t found) {
    if (origin == nullptr) {
      require(found >= 0, source, " gives ", name, " = ", found, ", which must not be negative");
      size = found;
      origin = source;
    }
    require(found == size, source, " has ", name, " = ", found, ", but ", origin, " gives ", size);
  }
};

struct TensorRule {
  const char* name;
  uint32_t dtypes;  // Bit i allows DType i.
  const char* dtype_names;
  bool optional;
  int row_alignment;  // 0 allows any strides. Otherwise rows are dense and start at such bytes.
};

// Reads a call's arguments in order.
class Unpacker {
 public:
  Unpacker(const TVMFFIAny* values, int32_t count, int32_t expected) : next_(values) {
    if (count != expected) fail("TypeError", "expected ", expected, " arguments, got ", count);
  }

  template <int kRank>
  Tensor<kRank> tensor(const TensorRule& rule, Dim* const (&dims)[kRank]) {
    Tensor<kRank> view{};
    if (const DLTensor* source = next_tensor(rule, dims, kRank)) {
      view.data = static_cast<char*>(source->data) + source->byte_offset;
      view.dtype = read_dtype(rule, source->dtype);
      view.present = true;
      read_strides(rule, *source, view.stride);
    }
    return view;
  }

  int64_t integer(const char* name) {
    const TVMFFIAny& value = *next_++;
    if (value.type_index != kTVMFFIInt) fail("TypeError", name, " must be an int");
    return value.v_int64;
  }

  double real(const char* name) {
    const TVMFFIAny& value = *next_++;
    if (value.type_index == kTVMFFIInt) return static_cast<double>(value.v_int64);
    if (value.type_index != kTVMFFIFloat) fail("TypeError", name, " must be a float");
    return value.v_float64;
  }

  bool boolean(const char* name) {
    const TVMFFIAny& value = *next_++;
    if (value.type_index != kTVMFFIBool) fail("TypeError", name, " must be a bool");
    return value.v_int64 != 0;
  }

  // A copy that is never freed, since the driver may read a cubin long after it was handed over.
  TVMFFIByteArray lasting_bytes(const char* name) {
    const TVMFFIAny& value = *next_++;
    // Python's bytes arrive as a view or as an object, depending on the version of tvm-ffi.
    const bool view = value.type_index == kTVMFFIByteArrayPtr;
    if (!view && value.type_index != kTVMFFIBytes) fail("TypeError", name, " must be bytes");
    const auto& bytes = *static_cast<const TVMFFIByteArray*>(view ? value.v_ptr : value.v_obj + 1);
    char* copy = new char[bytes.size];
    std::memcpy(copy, bytes.data, bytes.size);
    return {copy, bytes.size};
  }

  // The device that all tensors share, which must be of the kind that the module runs on.
  DLDevice device(DLDeviceType expected) const {
    require(device_.device_type == expected, first_tensor_, " is on ", device_,
            ", but this module runs on ", expected == kDLCPU ? "the CPU" : "CUDA devices");
    return device_;
  }

 private:
  // Kept out of line, like read_strides: a copy per argument would double the compile time.
  [[gnu::noinline]] const DLTensor* next_tensor(const TensorRule& rule, Dim* const* dims,
                                                int rank) {
    const TVMFFIAny& value = *next_++;
    const DLTensor* source = as_tensor(value);
    if (source == nullptr) {
      if (value.type_index == kTVMFFINone && rule.optional) return nullptr;
      fail("TypeError", rule.name, " must be a tensor", rule.optional ? " or None" : "");
    }
    require(source->ndim == rank, rule.name, " has ", source->ndim, " dimensions, expected ", rank);
    for (int axis = 0; axis < rank; ++axis) dims[axis]->bind(rule.name, source->shape[axis]);
    share_device(rule.name, source->device);
    return source;
  }

  void share_device(const char* name, DLDevice device) {
    // Pinned memory is CPU memory, and CPU tensors do not agree on a device number.
    if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) device = {kDLCPU, 0};
    if (first_tensor_ == nullptr) {
      first_tensor_ = name;
      device_ = device;
    }
    require(device.device_type == device_.device_type && device.device_id == device_.device_id,
            name, " is on ", device, ", but ", first_tensor_, " is on ", device_);
  }

  [[gnu::noinline]] static DType read_dtype(const TensorRule& rule, DLDataType found) {
    int index = 0;
    for (const DTypeInfo& known : kDTypes) {
      if (known.code == found.code && known.bits == found.bits && found.lanes == 1) {
        if (rule.dtypes >> index & 1) return static_cast<DType>(index);
        fail("TypeError", rule.name, " is ", known.name, ", expected ", rule.dtype_names);
      }
      ++index;
    }
    fail("TypeError", rule.name, " has an unsupported dtype, expected ", rule.dtype_names);
  }

  [[gnu::noinline]] static void read_strides(const TensorRule& rule, const DLTensor& source,
                                             int64_t* strides) {
    const int last = source.ndim - 1;
    bool empty = false;
    for (int axis = 0; axis <= last; ++axis) empty |= source.shape[axis] == 0;

    // A stride that is never stepped along is arbitrary, yet a tensor map would refuse an odd one.
    // Rows therefore get the packed stride there.
    int64_t packed = 1;
    uint64_t address_bits = reinterpret_cast<uintptr_t>(source.data) + source.byte_offset;
    for (int axis = last; axis >= 0; --axis) {
      const bool unused = empty || source.shape[axis] == 1;
      const bool given = source.strides != nullptr && !(unused && rule.row_alignment != 0);
      strides[axis] = given ? source.strides[axis] : packed;
      packed = strides[axis] * (source.shape[axis] > 0 ? source.shape[axis] : 1);
      if (axis != last && !unused) address_bits |= strides[axis] * (source.dtype.bits / 8);
    }
    require(empty || source.data, rule.name, " has a null address");
    if (rule.row_alignment == 0 || empty) return;
    require(strides[last] == 1, rule.name, " has a last stride of ", strides[last], ", expected 1");
    require((address_bits & (rule.row_alignment - 1)) == 0, rule.name,
            " must have its address and strides aligned to ", rule.row_alignment, " bytes");
  }

  const TVMFFIAny* next_;
  const char* first_tensor_ = nullptr;
  DLDevice device_{};
};

}  // namespace ffi
