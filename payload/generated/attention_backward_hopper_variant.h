// Generated from tools/specs/attention.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace attention::variant {

#if defined(VARIANT_bf16_128x128x64v64)
constexpr DType kDType = DType::kBFloat16;
constexpr int kHeadDim = 64;
constexpr int kValueDim = 64;
constexpr int kQueriesInStep = 128;
constexpr int kKeysInStep = 128;
constexpr int kKeysInRegisters = 0;
constexpr int kQueriesInRegisters = 2;
#elif defined(VARIANT_fp16_128x128x64v64)
constexpr DType kDType = DType::kFloat16;
constexpr int kHeadDim = 64;
constexpr int kValueDim = 64;
constexpr int kQueriesInStep = 128;
constexpr int kKeysInStep = 128;
constexpr int kKeysInRegisters = 0;
constexpr int kQueriesInRegisters = 2;
#elif defined(VARIANT_bf16_128x64x128v128)
constexpr DType kDType = DType::kBFloat16;
constexpr int kHeadDim = 128;
constexpr int kValueDim = 128;
constexpr int kQueriesInStep = 64;
constexpr int kKeysInStep = 128;
constexpr int kKeysInRegisters = 0;
constexpr int kQueriesInRegisters = 0;
#elif defined(VARIANT_fp16_128x64x128v128)
constexpr DType kDType = DType::kFloat16;
constexpr int kHeadDim = 128;
constexpr int kValueDim = 128;
constexpr int kQueriesInStep = 64;
constexpr int kKeysInStep = 128;
constexpr int kKeysInRegisters = 0;
constexpr int kQueriesInRegisters = 0;
#elif defined(VARIANT_bf16_128x64x192v128)
constexpr DType kDType = DType::kBFloat16;
constexpr int kHeadDim = 192;
constexpr int kValueDim = 128;
constexpr int kQueriesInStep = 64;
constexpr int kKeysInStep = 64;
constexpr int kKeysInRegisters = 1;
constexpr int kQueriesInRegisters = 1;
#elif defined(VARIANT_fp16_128x64x192v128)
constexpr DType kDType = DType::kFloat16;
constexpr int kHeadDim = 192;
constexpr int kValueDim = 128;
constexpr int kQueriesInStep = 64;
constexpr int kKeysInStep = 64;
constexpr int kKeysInRegisters = 1;
constexpr int kQueriesInRegisters = 1;
#elif defined(VARIANT_bf16_128x64x256v256)
constexpr DType kDType = DType::kBFloat16;
constexpr int kHeadDim = 256;
constexpr int kValueDim = 256;
constexpr int kQueriesInStep = 64;
constexpr int kKeysInStep = 64;
constexpr int kKeysInRegisters = 0;
constexpr int kQueriesInRegisters = 0;
#elif defined(VARIANT_fp16_128x64x256v256)
constexpr DType kDType = DType::kFloat16;
constexpr int kHeadDim = 256;
constexpr int kValueDim = 256;
constexpr int kQueriesInStep = 64;
constexpr int kKeysInStep = 64;
constexpr int kKeysInRegisters = 0;
constexpr int kQueriesInRegisters = 0;
#else
#error "Define one of: VARIANT_bf16_128x128x64v64, VARIANT_fp16_128x128x64v64, VARIANT_bf16_128x64x128v128, VARIANT_fp16_128x64x128v128, VARIANT_bf16_128x64x192v128, VARIANT_fp16_128x64x192v128, VARIANT_bf16_128x64x256v256, VARIANT_fp16_128x64x256v256"
#endif

}  // namespace attention::variant
