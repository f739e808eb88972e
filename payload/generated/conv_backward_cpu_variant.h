// Generated from tools/specs/conv.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace conv::backward::variant {

#if defined(VARIANT_default)
#else
#error "Define one of: VARIANT_default"
#endif

}  // namespace conv::backward::variant
