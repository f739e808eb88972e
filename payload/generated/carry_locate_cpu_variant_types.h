// Generated from tools/specs/carry.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace carry::variant {

#if defined(VARIANT_default)
#else
#error "Define one of: VARIANT_default"
#endif

}  // namespace carry::variant
