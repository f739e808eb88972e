// Generated from tools/specs/attention.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace attention::variant {

#if defined(VARIANT_bf16_192x128x64)
using Element = ptx::Bf16;
#elif defined(VARIANT_fp16_192x128x64)
using Element = ptx::Fp16;
#elif defined(VARIANT_bf16_128x192x128)
using Element = ptx::Bf16;
#elif defined(VARIANT_fp16_128x192x128)
using Element = ptx::Fp16;
#elif defined(VARIANT_bf16_128x128x192v128)
using Element = ptx::Bf16;
#elif defined(VARIANT_fp16_128x128x192v128)
using Element = ptx::Fp16;
#elif defined(VARIANT_bf16_128x80x256)
using Element = ptx::Bf16;
#elif defined(VARIANT_fp16_128x80x256)
using Element = ptx::Fp16;
#else
#error "Define one of: VARIANT_bf16_192x128x64, VARIANT_fp16_192x128x64, VARIANT_bf16_128x192x128, VARIANT_fp16_128x192x128, VARIANT_bf16_128x128x192v128, VARIANT_fp16_128x128x192v128, VARIANT_bf16_128x80x256, VARIANT_fp16_128x80x256"
#endif

}  // namespace attention::variant
