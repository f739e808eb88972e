// Generated from tools/specs/residuals.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace residuals::variant {

#if defined(VARIANT_default)
#else
#error "Define one of: VARIANT_default"
#endif

}  // namespace residuals::variant
