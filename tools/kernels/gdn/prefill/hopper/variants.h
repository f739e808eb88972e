// The kernels of the Hopper prefill. Shared by host and device.
#pragma once

namespace gdn {

enum KernelIndex { kGeneralKernel, kDirectKernel, kChoosingKernel };

}  // namespace gdn
