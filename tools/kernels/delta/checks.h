// What every CUDA launcher of a delta rule's prefill checks beyond its generated code.
#pragma once

#include "delta/views.h"
#include "scheduler/checked_plan.h"

namespace delta {

template <class Traits>
void check_problem(const typename Traits::Args& args, DType element) {
  using ffi::require;
  for (const Tensor<3>* tensor : {&args.q, &args.k, &args.v, &args.output}) {
    require(tensor->dtype == element, "q, k, v and output must all be ", element);
  }
  for (const int64_t heads : {args.q_heads, args.k_heads, args.v_heads}) {
    require(heads > 0 && args.heads > 0 && args.heads % heads == 0, heads, " heads do not divide ",
            args.heads);
  }
  scheduler::check_batch<Traits>(args);
}

template <class Args>
GateView view_gate(const Tensor<2>& gate, const Args& args) {
  const int bytes = ffi::info(gate.dtype).bits / 8;
  const uint64_t token_bytes = args.tokens > 1 ? gate.stride[0] * bytes : 0;
  const uint64_t head_bytes = gate.data && args.heads > 1 ? gate.stride[1] * bytes : 0;
  ffi::require((token_bytes | head_bytes) >> 32 == 0, "a gate's strides must be below 4 GiB");
  return {static_cast<const char*>(gate.data), static_cast<uint32_t>(token_bytes),
          static_cast<uint32_t>(head_bytes)};
}

// With no tokens, a call may still have to copy states.
template <class Args>
bool has_work(const Args& args) {
  return args.tokens > 0 || (args.write_empty && args.output_state.data);
}

}  // namespace delta
