// Generated from tools/specs/attention.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace attention::variant {

#if defined(VARIANT_bf16_192x128x64)
constexpr DType kDType = DType::kBFloat16;
constexpr int kHeadDim = 64;
constexpr int kStrips = 3;
constexpr int kKeys = 128;
constexpr int kStages = 4;
constexpr bool kQueriesInRegisters = false;
constexpr bool kTakeTurns = true;
constexpr int kValueDim = 64;
#elif defined(VARIANT_fp16_192x128x64)
constexpr DType kDType = DType::kFloat16;
constexpr int kHeadDim = 64;
constexpr int kStrips = 3;
constexpr int kKeys = 128;
constexpr int kStages = 4;
constexpr bool kQueriesInRegisters = false;
constexpr bool kTakeTurns = true;
constexpr int kValueDim = 64;
#elif defined(VARIANT_bf16_128x192x128)
constexpr DType kDType = DType::kBFloat16;
constexpr int kHeadDim = 128;
constexpr int kStrips = 2;
constexpr int kKeys = 192;
constexpr int kStages = 2;
constexpr bool kQueriesInRegisters = false;
constexpr bool kTakeTurns = true;
constexpr int kValueDim = 128;
#elif defined(VARIANT_fp16_128x192x128)
constexpr DType kDType = DType::kFloat16;
constexpr int kHeadDim = 128;
constexpr int kStrips = 2;
constexpr int kKeys = 192;
constexpr int kStages = 2;
constexpr bool kQueriesInRegisters = false;
constexpr bool kTakeTurns = true;
constexpr int kValueDim = 128;
#elif defined(VARIANT_bf16_128x128x192v128)
constexpr DType kDType = DType::kBFloat16;
constexpr int kHeadDim = 192;
constexpr int kStrips = 2;
constexpr int kKeys = 128;
constexpr int kStages = 2;
constexpr bool kQueriesInRegisters = false;
constexpr bool kTakeTurns = true;
constexpr int kValueDim = 128;
#elif defined(VARIANT_fp16_128x128x192v128)
constexpr DType kDType = DType::kFloat16;
constexpr int kHeadDim = 192;
constexpr int kStrips = 2;
constexpr int kKeys = 128;
constexpr int kStages = 2;
constexpr bool kQueriesInRegisters = false;
constexpr bool kTakeTurns = true;
constexpr int kValueDim = 128;
#elif defined(VARIANT_bf16_128x80x256)
constexpr DType kDType = DType::kBFloat16;
constexpr int kHeadDim = 256;
constexpr int kStrips = 2;
constexpr int kKeys = 80;
constexpr int kStages = 2;
constexpr bool kQueriesInRegisters = false;
constexpr bool kTakeTurns = true;
constexpr int kValueDim = 256;
#elif defined(VARIANT_fp16_128x80x256)
constexpr DType kDType = DType::kFloat16;
constexpr int kHeadDim = 256;
constexpr int kStrips = 2;
constexpr int kKeys = 80;
constexpr int kStages = 2;
constexpr bool kQueriesInRegisters = false;
constexpr bool kTakeTurns = true;
constexpr int kValueDim = 256;
#else
#error "Define one of: VARIANT_bf16_192x128x64, VARIANT_fp16_192x128x64, VARIANT_bf16_128x192x128, VARIANT_fp16_128x192x128, VARIANT_bf16_128x128x192v128, VARIANT_fp16_128x128x192v128, VARIANT_bf16_128x80x256, VARIANT_fp16_128x80x256"
#endif

}  // namespace attention::variant
