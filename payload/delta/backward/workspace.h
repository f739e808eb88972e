// Generated from tools/kernels/delta/backward/workspace.h. Do not edit.
// Where a backward pass on a GPU keeps what its scans leave for its windows' kernel.
#pragma once

#include "common/tensor.h"
#include "host/ffi.h"

namespace delta::backward {

template <class Args>
void check_results(const Args& args, DType element) {
  for (const Tensor<3>* tensor : {&args.grad_q, &args.grad_k, &args.grad_v}) {
    ffi::require(tensor->dtype == element, "the gradients of q, k and v must be ", element);
  }
  const int64_t row = args.key_dim, state = args.value_dim * row;
  ffi::require(
      args.tokens == 0 || ((args.k_heads == 1 || args.grad_k.stride[1] == row) &&
                           (args.tokens == 1 || args.grad_k.stride[0] == args.k_heads * row)),
      "the gradient of k must be contiguous");
  const Tensor<4>& states = args.grad_initial_state;
  const bool dense = states.stride[3] == 1 && states.stride[2] == row &&
                     (args.heads == 1 || states.stride[1] == state) &&
                     (args.sequences == 1 || states.stride[0] == args.heads * state) &&
                     reinterpret_cast<uintptr_t>(states.data) % 16 == 0;
  ffi::require(!states.data || dense,
               "the initial state's gradient must be contiguous and aligned");
}

// Hands out the workspace. flashinfer_like.dispatch sizes it by the same rules.
//
// Only the windows' kernel writes dQ and dK, so until then they serve too, where they have room.
template <class Args, int kWindowTokens>
class Workspace {
 public:
  explicit Workspace(const Args& args) : args_(args) {}

  char* take(int64_t bytes) {
    const int64_t start = used_;
    used_ += (bytes + 255) / 256 * 256;
    ffi::require(bytes >= 0 && used_ <= args_.workspace_bytes, "the workspace has ",
                 args_.workspace_bytes, " bytes, but the plan needs more");
    return static_cast<char*>(args_.workspace.data) + start;
  }

  // A window has read its rows of these when it writes the same rows of dQ, or of dV.
  Tensor<3> take_replay_rows() {
    const bool fit = args_.q_heads == args_.heads && args_.value_dim <= args_.key_dim;
    return fit ? args_.grad_q : take_rows();
  }
  Tensor<3> take_reverse_rows() {
    return args_.v_heads == args_.heads ? args_.grad_v : take_rows();
  }

  char* take_scan_space(int64_t bytes) {
    const bool fits = bytes <= 2 * args_.tokens * args_.k_heads * args_.key_dim;
    return fits ? static_cast<char*>(args_.grad_k.data) : take(bytes);
  }

  int64_t most_windows() const { return args_.tokens / kWindowTokens + args_.sequences; }

  char* take_window_states() {
    return take(most_windows() * args_.heads * 2 * args_.value_dim * args_.key_dim);
  }

 private:
  // [tokens, heads, V]
  Tensor<3> take_rows() {
    const int64_t token = args_.heads * args_.value_dim;
    return {take(2 * args_.tokens * token), {token, args_.value_dim, 1}, args_.q.dtype, true};
  }

  const Args& args_;
  int64_t used_ = 0;
};

}  // namespace delta::backward
