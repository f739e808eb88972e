#include "generated/toy_cuda_args.h"
#include "generated/toy_cuda_variant.h"

extern "C" __global__ void toy_kernel(const __grid_constant__ toy::Args args) {
  static_assert(toy::variant::kDType == DType::kInt64);
  if (toy::variant::kWrites) *static_cast<int64_t*>(args.report.data) = args.fields;
}
