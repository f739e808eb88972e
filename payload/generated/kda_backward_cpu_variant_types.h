// Generated from tools/specs/kda.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace kda::backward::variant {

#if defined(VARIANT_default)
#else
#error "Define one of: VARIANT_default"
#endif

}  // namespace kda::backward::variant
