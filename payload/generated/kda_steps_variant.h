// Generated from tools/specs/kda.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace kda::steps::variant {

#if defined(VARIANT_bf16)
constexpr DType kDType = DType::kBFloat16;
#elif defined(VARIANT_fp16)
constexpr DType kDType = DType::kFloat16;
#else
#error "Define one of: VARIANT_bf16, VARIANT_fp16"
#endif

}  // namespace kda::steps::variant
