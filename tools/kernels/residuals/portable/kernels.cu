// Attention residuals. Those that work in teams are persistent: see team.cuh.
#include "residuals/portable/attend.cuh"
#include "residuals/portable/attend_backward.cuh"
#include "residuals/portable/few.cuh"
#include "residuals/portable/held.cuh"
#include "residuals/portable/merge.cuh"
#include "residuals/portable/query_gradient.cuh"
// After the types that it names.
#include "generated/residuals_cuda_variant_types.h"

namespace residuals {

using variant::Element;

KERNEL(kAttendThreads, 1) residuals_attend(GRID_CONSTANT Parameters p) { attend<Element>(p); }

KERNEL(kAttendThreads, 1) residuals_attend_backward(GRID_CONSTANT Parameters p) {
  attend_backward<Element>(p);
}

KERNEL(kAttendThreads, 1) residuals_attend_few(GRID_CONSTANT Parameters p) {
  attend_with_few<Element, false>(p);
}

KERNEL(kAttendThreads, 1) residuals_attend_few_backward(GRID_CONSTANT Parameters p) {
  attend_with_few<Element, true>(p);
}

// A kernel for each count of sources, so that fewer take fewer registers.
KERNEL(kHeldThreads, 1) residuals_held_1(GRID_CONSTANT Parameters p) { attend_held<Element, 1>(p); }
KERNEL(kHeldThreads, 1) residuals_held_2(GRID_CONSTANT Parameters p) { attend_held<Element, 2>(p); }
KERNEL(kHeldThreads, 1) residuals_held_3(GRID_CONSTANT Parameters p) { attend_held<Element, 3>(p); }
KERNEL(kHeldThreads, 1) residuals_held_4(GRID_CONSTANT Parameters p) { attend_held<Element, 4>(p); }
KERNEL(kHeldThreads, 1) residuals_held_5(GRID_CONSTANT Parameters p) { attend_held<Element, 5>(p); }
KERNEL(kHeldThreads, 1) residuals_held_6(GRID_CONSTANT Parameters p) { attend_held<Element, 6>(p); }
KERNEL(kHeldThreads, 1) residuals_held_7(GRID_CONSTANT Parameters p) { attend_held<Element, 7>(p); }
KERNEL(kHeldThreads, 1) residuals_held_8(GRID_CONSTANT Parameters p) { attend_held<Element, 8>(p); }

KERNEL(kBlockThreads, 2) residuals_merge(GRID_CONSTANT Parameters p) { merge<Element, false>(p); }

KERNEL(kBlockThreads, 1) residuals_merge_backward(GRID_CONSTANT Parameters p) {
  merge<Element, true>(p);
}

KERNEL(column_sums::kThreads, 2) residuals_query_gradient(GRID_CONSTANT Parameters p) {
  sum_query_gradient<Element>(p);
}

}  // namespace residuals
