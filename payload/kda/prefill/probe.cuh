// Generated from tools/kernels/kda/prefill/probe.cuh. Do not edit.
// Guesses from a few steps' gates how soon a head forgets. A wrong guess costs only time: see
// replay.cuh. A block takes a head, and a thread one channel of one step.
#pragma once

#include "kda/gates.cuh"
#include "kda/prefill/replay.cuh"

namespace kda {

// By how many bits the slowest channel should decay in a warm-up. fp32 has 24, and a rounding that
// falls the other way sets off new differences, which must die out too. They last
// longer where the decay is slow.
constexpr float kWarmUpBits = 72, kBitsForEachStep = 2;
constexpr int kLongestWarmUp = 16;  // steps

DEVICE void probe_head(const Problem& problem) {
  const Args& args = problem.args;
  const int head = ptx::block_index(), channel = ptx::thread_index() % kKeyDim;
  const scheduler::SequenceScan<UncutTraits> scan{args, 0};
  const int begin = scan.end, end = scan.offset(args.sequences);
  uint32_t bias[1];
  fetch_biases(bias, args.dt_bias, head, [&](int) { return channel; });
  const GateForm form(args, fetch_a_log(args, head));

  float bits = 0;
  if (end - begin >= kStep) {
    const int apart = (end - begin - kStep) / kProbes;
    const int64_t token = begin + ptx::thread_index() / kKeyDim * apart + apart / 2;
    const Tensor<3>& gates = args.log_gate;
    uint32_t stored[kStep];
    load_float_bits(stored, gates.data, gates.dtype, [&](int i) {
      return (token + i) * gates.stride[0] + head * gates.stride[1] + channel;
    });
    float logs[kStep];
    for (int i = 0; i < kStep; ++i) logs[i] = decode(stored[i], gates.dtype);
    form.to_logs(logs, {decode(bias[0], args.dt_bias.dtype)});
    bits = -kBitsForEachStep;
    for (const float log : logs) bits -= log * form.unit;
  }
  // A closed gate in the sample says little about the next step, so there are at least two.
  const float steps = ptx::maximum(kWarmUpBits * ptx::reciprocal(bits), 1.0f);
  const uint32_t own = bits > 0 && steps < kLongestWarmUp ? steps + 1 : kLongestWarmUp + 1;
  auto& slowest = ptx::shared_memory<uint32_t[kProbeThreads / 32]>();
  const uint32_t of_warp = ptx::warp_max(own);
  if (lane_index() == 0) slowest[ptx::thread_index() / 32] = of_warp;
  ptx::sync_block();
  const uint32_t warm_up = ptx::warp_max(slowest[lane_index() % (kProbeThreads / 32)]);
  if (ptx::thread_index() == 0) problem.warm_ups[head] = warm_up <= kLongestWarmUp ? warm_up : 0;

  if (head == 0 && ptx::thread_index() == 0) *problem.worst_seam = kNoSeam;
  for (int team = head * kProbeThreads + ptx::thread_index(); team < problem.plan.teams;
       team += args.heads * kProbeThreads) {
    problem.seams[team] = kNoSeam;
    problem.pending[team] = {-1, -1};
  }
}

}  // namespace kda
