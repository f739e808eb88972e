// Generated from tools/kernels/host/driver_types.h. Do not edit.
// The part of the CUDA driver's stable ABI that the launchers use.
#pragma once

#include "common/tensor_map.h"

namespace cuda {

using Result = int;  // 0 is success
using Context = struct OpaqueContext*;
using Library = struct OpaqueLibrary*;
using Function = struct OpaqueFunction*;  // of a library, and so of no one context
using Stream = struct OpaqueStream*;

constexpr int kMaxDynamicSharedBytes = 8;  // a function attribute
constexpr int kClusterSize = 4;            // a launch attribute
constexpr int kProgrammaticLaunch = 6;     // another
constexpr int kMostSharedBytes = 97;       // a device attribute: of a block that opts in
constexpr int kTensorMapUint16 = 1;
constexpr int kTensorMapSwizzle128 = 3;
constexpr int kTensorMapPromoteL2To128 = 2, kTensorMapPromoteL2To256 = 3;

struct LaunchAttribute {
  int id;
  alignas(8) int value[16];
};

struct LaunchConfig {
  uint32_t grid[3];
  uint32_t block[3];
  uint32_t shared_bytes;
  Stream stream;
  LaunchAttribute* attributes;
  uint32_t attribute_count;
};

struct Driver {
  Result (*get_error_string)(Result, const char**);
  Result (*device_get)(int* device, int ordinal);
  Result (*device_get_attribute)(int* value, int attribute, int device);
  Result (*primary_context_retain)(Context*, int device);
  Result (*context_get_device)(int* device);
  Result (*context_get_id)(Context, unsigned long long*);
  Result (*stream_get_context)(Stream, Context*);
  Result (*context_push)(Context);
  Result (*context_pop)(Context*);
  Result (*library_load_data)(Library*, const void* image, void* jit_options, void* jit_values,
                              uint32_t jit_count, void* options, void* values, uint32_t count);
  Result (*library_get_function)(Function*, Library, const char* name);
  Result (*function_load)(void** in_current_context, Function);
  Result (*function_set_attribute)(int attribute, int value, Function, int device);
  Result (*tensor_map_encode_tiled)(TensorMap*, int dtype, uint32_t rank, void* base,
                                    const uint64_t* extents, const uint64_t* byte_strides,
                                    const uint32_t* box, const uint32_t* steps, int interleave,
                                    int swizzle, int l2_promotion, int fill);
  Result (*launch_kernel)(const LaunchConfig*, Function, void** parameters, void** extra);
};

}  // namespace cuda
