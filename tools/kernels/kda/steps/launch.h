// Launches several tokens of KDA a step.
#pragma once

#include "delta/steps/launch.h"
#include "generated/kda_steps_args.h"
#include "generated/kda_steps_variant.h"
#include "kda/checks.h"

namespace kda::steps {

using delta::steps::attach;

static void launch(const Args& args, DLDevice device) {
  check_gates(args);
  delta::steps::launch_steps(args, device, variant::kDType);
}

}  // namespace kda::steps
