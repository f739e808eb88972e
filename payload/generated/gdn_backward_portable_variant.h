// Generated from tools/specs/gdn.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace gdn::backward::variant {

#if defined(VARIANT_bf16_k128)
constexpr DType kDType = DType::kBFloat16;
constexpr int kMostKeyDim = 128;
#elif defined(VARIANT_bf16_k256)
constexpr DType kDType = DType::kBFloat16;
constexpr int kMostKeyDim = 256;
#elif defined(VARIANT_fp16_k128)
constexpr DType kDType = DType::kFloat16;
constexpr int kMostKeyDim = 128;
#elif defined(VARIANT_fp16_k256)
constexpr DType kDType = DType::kFloat16;
constexpr int kMostKeyDim = 256;
#else
#error "Define one of: VARIANT_bf16_k128, VARIANT_bf16_k256, VARIANT_fp16_k128, VARIANT_fp16_k256"
#endif

}  // namespace gdn::backward::variant
