// GDN decode: the kernels that launch.h chooses between. Each takes gdn/decode/step.cuh's step.
#include "gdn/decode/any_size.cuh"
#include "gdn/decode/step.cuh"
#include "generated/gdn_decode_variant_types.h"

namespace gdn::decode_step {

template <int kPasses>
DEVICE void step_fp32(const Parameters& p) {
  step<variant::Element, Fp32, kPasses, true>(p);
}

template <int kPasses, bool kDense>
DEVICE void step_narrow(const Parameters& p) {
  using variant::Element;
  if (p.state.dtype == DType::kBFloat16) step<Element, ptx::Bf16, kPasses, kDense>(p);
  else if (p.state.dtype == DType::kFloat16) step<Element, ptx::Fp16, kPasses, kDense>(p);
  else if (p.state.dtype == DType::kFloat8E4M3) step<Element, ptx::E4m3, kPasses, kDense>(p);
  else step<Element, ptx::E5m2, kPasses, kDense>(p);
}

KERNEL(kBlockThreads, 10) gdn_decode_fp32_1(GRID_CONSTANT Parameters p) { step_fp32<1>(p); }
KERNEL(kBlockThreads, 9) gdn_decode_fp32_2(GRID_CONSTANT Parameters p) { step_fp32<2>(p); }

KERNEL(kBlockThreads, 8) gdn_decode_narrow(GRID_CONSTANT Parameters p) {
  step_narrow<kNarrowPasses, true>(p);
}

KERNEL(kBlockThreads, 8) gdn_decode_strided(GRID_CONSTANT Parameters p) {
  if (p.state.dtype == DType::kFloat32) step<variant::Element, Fp32, kStridedPasses, false>(p);
  else step_narrow<kStridedPasses, false>(p);
}

KERNEL(kBlockThreads, 5) gdn_decode_any_size(GRID_CONSTANT Parameters p) {
  step_any_size<variant::Element>(p);
}

}  // namespace gdn::decode_step
