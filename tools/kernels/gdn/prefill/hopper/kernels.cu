// GDN prefill on Hopper: the scan of gdn/hopper/block.cuh, with the steps of recurrence.cuh.
#include "gdn/hopper/block.cuh"
#include "gdn/prefill/hopper/recurrence.cuh"
#include "gdn/prefill/hopper/variants.h"
#include "generated/gdn_hopper_variant.h"
#include "generated/gdn_hopper_variant_types.h"

namespace gdn {

// A launch appears to prefetch the first 64 KB of a kernel's code, and fetching the rest on demand
// adds some 4 us to a call. So the commonest sparse calls, by `is_direct` in launch.h, get a kernel
// that leaves out all that they do not need.
template <KernelIndex kKernel>
struct Variant : BasicScan<PrefillTraits<Args, true, kKernel == kDirectKernel>, variant::Element> {
  static constexpr bool kDirect = kKernel == kDirectKernel, kChooses = kKernel == kChoosingKernel;
};

}  // namespace gdn

// Compiled apart, they take half the time. The numbers are those of KernelIndex.
#if !defined(ONLY_KERNEL) || ONLY_KERNEL == 0
KERNEL(gdn::kThreads, 1) gdn_prefill_chunks(GRID_CONSTANT gdn::Parameters parameters) {
  gdn::run_chunks<gdn::Variant<gdn::kGeneralKernel>, gdn::Recurrence>(parameters);
}
#endif

#if !defined(ONLY_KERNEL) || ONLY_KERNEL == 1
KERNEL(gdn::kThreads, 1) gdn_prefill_direct(GRID_CONSTANT gdn::Parameters parameters) {
  gdn::run_chunks<gdn::Variant<gdn::kDirectKernel>, gdn::Recurrence>(parameters);
}
#endif

#if !defined(ONLY_KERNEL) || ONLY_KERNEL == 2
KERNEL(gdn::kThreads, 1) gdn_prefill_choosing(GRID_CONSTANT gdn::Parameters parameters) {
  gdn::run_chunks<gdn::Variant<gdn::kChoosingKernel>, gdn::Recurrence>(parameters);
}
#endif
