// A group is the heads that share a q, k or v. A backward pass sums their gradients in one place.
#pragma once

#include <algorithm>

#include "host/ffi.h"

namespace delta::backward {

template <class Args>
int64_t groups_of(const Args& args) {
  return std::min({args.q_heads, args.k_heads, args.v_heads});
}

template <class Args>
void check_groups(const Args& args) {
  const int64_t groups = groups_of(args);
  for (const int64_t heads : {args.q_heads, args.k_heads, args.v_heads}) {
    ffi::require(groups > 0 && args.heads % groups == 0 && (heads == groups || heads == args.heads),
                 "q, k and v must each have the output's head count, or one divisor of it");
  }
}

}  // namespace delta::backward
