// Generated from tools/specs/kda.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace kda::backward::variant {

#if defined(VARIANT_bf16_k64)
constexpr DType kDType = DType::kBFloat16;
constexpr int kKeyDim = 64;
#elif defined(VARIANT_bf16_k128)
constexpr DType kDType = DType::kBFloat16;
constexpr int kKeyDim = 128;
#elif defined(VARIANT_fp16_k64)
constexpr DType kDType = DType::kFloat16;
constexpr int kKeyDim = 64;
#elif defined(VARIANT_fp16_k128)
constexpr DType kDType = DType::kFloat16;
constexpr int kKeyDim = 128;
#else
#error "Define one of: VARIANT_bf16_k64, VARIANT_bf16_k128, VARIANT_fp16_k64, VARIANT_fp16_k128"
#endif

}  // namespace kda::backward::variant
