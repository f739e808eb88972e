// Generated from tools/specs/norm.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace gated_norm::variant {

#if defined(VARIANT_bf16)
constexpr DType kDType = DType::kBFloat16;
#elif defined(VARIANT_fp16)
constexpr DType kDType = DType::kFloat16;
#else
#error "Define one of: VARIANT_bf16, VARIANT_fp16"
#endif

}  // namespace gated_norm::variant
