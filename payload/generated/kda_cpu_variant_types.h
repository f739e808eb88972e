// Generated from tools/specs/kda_cpu.py. Do not edit.
#pragma once

#include "common/tensor.h"

namespace kda::variant {

#if defined(VARIANT_default)
#else
#error "Define one of: VARIANT_default"
#endif

}  // namespace kda::variant
