// Generated from tools/kernels/delta/backward/scan_arguments.h. Do not edit.
// A backward pass's arguments as those of a prefill, for each of its two scans.
#pragma once

#include "common/tensor.h"

namespace delta::backward {

// What the two scans of any rule share.
template <class ForwardArgs, class Args>
ForwardArgs scan_arguments(const Args& args) {
  ForwardArgs scan{};
  scan.q = args.q, scan.k = args.k, scan.beta = args.beta;
  scan.a_log = args.a_log, scan.dt_bias = args.dt_bias, scan.cu_seqlens = args.cu_seqlens;
  scan.tokens = args.tokens, scan.offsets = args.offsets, scan.sequences = args.sequences;
  scan.q_heads = args.q_heads, scan.k_heads = args.k_heads, scan.heads = args.heads;
  scan.key_dim = args.key_dim, scan.value_dim = args.value_dim;
  scan.initial_slots = args.sequences;
  scan.scale = 1, scan.beta_is_logit = args.beta_is_logit, scan.l2norm = args.l2norm;
  scan.blocks = args.blocks, scan.segment_chunks = args.segment_chunks;
  scan.shortest_part = args.shortest_part, scan.job_cost = args.job_cost;
  scan.output_cost = args.output_cost, scan.summary_cost = args.summary_cost;
  scan.workspace_bytes = args.scan_bytes;
  return scan;
}

// From the initial state and v.
template <class ForwardArgs, class Args>
ForwardArgs for_replay(ForwardArgs scan, const Args& args, const Tensor<3>& output, char* space) {
  scan.v = args.v, scan.v_heads = args.v_heads, scan.output = output;
  scan.initial_state = args.initial_state, scan.has_initial_state = args.has_initial_state;
  scan.workspace = {space, {1}, DType::kUInt8, true};
  return scan;
}

// From the gradients of the final state and the output, to that of the initial state.
template <class ForwardArgs, class Args>
ForwardArgs for_reverse(ForwardArgs scan, const Args& args, const Tensor<3>& output, char* space) {
  scan.v = args.grad_output, scan.v_heads = args.heads, scan.output = output;
  scan.initial_state = args.grad_output_state, scan.output_state = args.grad_initial_state;
  scan.output_slots = args.sequences, scan.write_empty = args.grad_initial_state.present;
  scan.workspace = {space, {1}, DType::kUInt8, true};
  return scan;
}

}  // namespace delta::backward
