// Generated from tools/kernels/residuals/portable/kernels.cu. Do not edit.
// Attention residuals. Each kernel but the last is persistent: see team.cuh.
#include "residuals/portable/attend.cuh"
#include "residuals/portable/attend_backward.cuh"
#include "residuals/portable/few.cuh"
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

KERNEL(kBlockThreads, 2) residuals_merge(GRID_CONSTANT Parameters p) { merge<Element, false>(p); }

KERNEL(kBlockThreads, 1) residuals_merge_backward(GRID_CONSTANT Parameters p) {
  merge<Element, true>(p);
}

KERNEL(column_sums::kThreads, 2) residuals_query_gradient(GRID_CONSTANT Parameters p) {
  sum_query_gradient<Element>(p);
}

}  // namespace residuals
