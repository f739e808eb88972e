// Generated from tools/specs/gdn.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace gdn::backward::variant {

#if defined(VARIANT_bf16_k128)
using Element = ptx::Bf16;
#elif defined(VARIANT_bf16_k256)
using Element = ptx::Bf16;
#elif defined(VARIANT_fp16_k128)
using Element = ptx::Fp16;
#elif defined(VARIANT_fp16_k256)
using Element = ptx::Fp16;
#else
#error "Define one of: VARIANT_bf16_k128, VARIANT_bf16_k256, VARIANT_fp16_k128, VARIANT_fp16_k256"
#endif

}  // namespace gdn::backward::variant
