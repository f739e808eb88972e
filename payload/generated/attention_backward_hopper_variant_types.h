// Generated from tools/specs/attention.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace attention::variant {

#if defined(VARIANT_bf16_128x128x64v64)
using Element = ptx::Bf16;
#elif defined(VARIANT_fp16_128x128x64v64)
using Element = ptx::Fp16;
#elif defined(VARIANT_bf16_128x64x128v128)
using Element = ptx::Bf16;
#elif defined(VARIANT_fp16_128x64x128v128)
using Element = ptx::Fp16;
#elif defined(VARIANT_bf16_128x64x192v128)
using Element = ptx::Bf16;
#elif defined(VARIANT_fp16_128x64x192v128)
using Element = ptx::Fp16;
#elif defined(VARIANT_bf16_128x64x256v256)
using Element = ptx::Bf16;
#elif defined(VARIANT_fp16_128x64x256v256)
using Element = ptx::Fp16;
#else
#error "Define one of: VARIANT_bf16_128x128x64v64, VARIANT_fp16_128x128x64v64, VARIANT_bf16_128x64x128v128, VARIANT_fp16_128x64x128v128, VARIANT_bf16_128x64x192v128, VARIANT_fp16_128x64x192v128, VARIANT_bf16_128x64x256v256, VARIANT_fp16_128x64x256v256"
#endif

}  // namespace attention::variant
