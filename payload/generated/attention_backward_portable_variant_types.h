// Generated from tools/specs/attention.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace attention::variant {

#if defined(VARIANT_bf16)
using Element = ptx::Bf16;
#elif defined(VARIANT_fp16)
using Element = ptx::Fp16;
#elif defined(VARIANT_fp32)
using Element = float;
#else
#error "Define one of: VARIANT_bf16, VARIANT_fp16, VARIANT_fp32"
#endif

}  // namespace attention::variant
