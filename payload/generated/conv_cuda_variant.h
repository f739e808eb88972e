// Generated from tools/specs/conv.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace conv::variant {

#if defined(VARIANT_bf16)
constexpr DType kDType = DType::kBFloat16;
#elif defined(VARIANT_fp16)
constexpr DType kDType = DType::kFloat16;
#else
#error "Define one of: VARIANT_bf16, VARIANT_fp16"
#endif

}  // namespace conv::variant
