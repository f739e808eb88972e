// Launches several tokens of GDN a step.
#pragma once

#include "delta/steps/launch.h"
#include "generated/gdn_steps_args.h"
#include "generated/gdn_steps_variant.h"

namespace gdn::steps {

using delta::steps::attach;

static void launch(const Args& args, DLDevice device) {
  delta::steps::launch_steps(args, device, variant::kDType);
}

}  // namespace gdn::steps
