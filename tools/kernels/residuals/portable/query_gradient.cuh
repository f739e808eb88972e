// Ends a backward pass: adds up the teams' sums of the queries' gradient.
#pragma once

#include "common/column_sums.cuh"
#include "residuals/portable/views.cuh"

namespace residuals {

template <class Element>
DEVICE void sum_query_gradient(const Parameters& p) {
  column_sums::add_up(p.query_sums, p.all_teams, p.query_count * p.width, [&](int i, float sum) {
    Element& result =
        reinterpret_cast<Element*>(address_in(p.grad_queries, i / p.width, 0))[i % p.width];
    if constexpr (sizeof(Element) == 4) result = sum;
    else result.bits = ptx::pack<Element>(sum, 0);
  });
}

}  // namespace residuals
