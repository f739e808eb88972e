// What the driver's model and the kernels' translation unit need from the machine.
#pragma once

#include <cstdint>

namespace model {

struct Kernel {
  const char* name;
  int max_threads;
  int blocks_per_sm;
  void (*run)(const void* parameter);
  int max_shared_bytes = 48 << 10;
};

// Ends with a null name. The build writes it, from the KERNEL declarations that it finds.
extern Kernel* const kernels;

template <class Parameter>
Parameter parameter_of(void (*)(Parameter));

template <auto kKernel>
void run_kernel(const void* parameter) {
  kKernel(*static_cast<const decltype(parameter_of(kKernel))*>(parameter));
}

// Runs the grid to its end. Returns null, or what went wrong.
const char* launch(const Kernel&, int blocks, int threads, int shared_bytes, const void* parameter);

// What the model keeps in a TensorMap: rank 5, 16-bit elements, 128-byte swizzle.
struct TileMap {
  static constexpr uint64_t kEncoded = 0x74696c65206d6170;
  uint64_t mark;
  uint64_t base;
  uint64_t extent[5];
  uint64_t byte_stride[5];
  uint32_t box[5];
};

}  // namespace model
