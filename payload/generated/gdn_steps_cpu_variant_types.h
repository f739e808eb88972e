// Generated from tools/specs/gdn.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace gdn::steps::variant {

#if defined(VARIANT_default)
#else
#error "Define one of: VARIANT_default"
#endif

}  // namespace gdn::steps::variant
