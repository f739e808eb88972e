// Generated from tools/kernels/gdn/traits.h. Do not edit.
// What all of GDN prefill's backends know about a call. Shared by host and device.
#pragma once

#include "delta/views.h"
#include "scheduler/plan.h"

namespace gdn {

using namespace delta;
using namespace scheduler;

// kPlain promises that there are no cuts, prefixes or checkpoints.
template <class Args, bool kJoint = false, bool kPlain = false>
struct PrefillTraits : BasicTraits<Args> {
  static constexpr bool kStates = true, kSlotOptions = true, kHeadTeams = true;
  static constexpr bool kCheckpoints = !kPlain, kCuts = !kPlain, kJointSummary = kJoint && !kPlain;
};

enum GateMode : int32_t { kLinearGate, kLogGate, kRawGate };

struct GateInputs {
  GateView g, beta;
  GateMode mode;       // linear for an absent g
  bool beta_is_logit;  // never for an absent beta
};

}  // namespace gdn
