// Generated from tools/specs/attention.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace attention::variant {

#if defined(VARIANT_bf16)
constexpr DType kDType = DType::kBFloat16;
#elif defined(VARIANT_fp16)
constexpr DType kDType = DType::kFloat16;
#elif defined(VARIANT_fp32)
constexpr DType kDType = DType::kFloat32;
#else
#error "Define one of: VARIANT_bf16, VARIANT_fp16, VARIANT_fp32"
#endif

}  // namespace attention::variant
