// The conversions that kernels use most, which are slow at the kernels' level of optimisation.
#include "ptx/number.cuh"

namespace ptx {

template uint32_t pack<Bf16>(float, float);
template uint32_t pack<Fp16>(float, float);
template Float2 unpack<Fp16>(uint32_t);

}  // namespace ptx
