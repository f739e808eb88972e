// Generated from tools/specs/norm.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace gated_norm::variant {

#if defined(VARIANT_default)
#else
#error "Define one of: VARIANT_default"
#endif

}  // namespace gated_norm::variant
