// What every launcher of the per-channel rules checks about the gates.
#pragma once

#include "host/ffi.h"

namespace kda {

template <class Args>
void check_gates(const Args& args) {
  ffi::require(args.raw_gates ? args.a_log.present : !args.dt_bias.present,
               "raw gates need a_log, and dt_bias needs raw gates");
  ffi::require(args.lower_bound <= 0, "lower_bound must not be positive, got ", args.lower_bound);
}

}  // namespace kda
