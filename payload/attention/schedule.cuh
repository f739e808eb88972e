// Generated from tools/kernels/attention/schedule.cuh. Do not edit.
// The first launch: one warp turns the offsets into a list of jobs, with the longest ones first.
#pragma once

#include "attention/schedule.h"
#include "scheduler/sequences.cuh"

namespace attention {

template <class Args>
DEVICE Schedule& schedule_of(const Call<Args>& call) {
  return *ptx::in_global_memory(static_cast<Schedule*>(call.args.workspace.data));
}

DEVICE Entry* entries_of(Schedule& schedule) { return reinterpret_cast<Entry*>(&schedule + 1); }

// Either side's offsets.
struct Offsets {
  Tensor<1> cu_seqlens;
  int64_t tokens;
  int sequences;
};
using OffsetScan = scheduler::SequenceScan<scheduler::BasicTraits<Offsets>>;

// Sorts the sequences by the octave of their key count. Lane l keeps the tally of octave l.
struct Tally {
  int entries = 0, jobs = 0;

  // Counts each lane's entry, and returns its octave's tally just before it.
  DEVICE Tally add(int octave, int own_jobs) {
    Tally before;
    for (uint32_t pending = ptx::ballot(own_jobs > 0); pending != 0;) {
      const int chosen = ptx::shuffle(octave, ptx::lowest_bit(pending));
      const bool member = own_jobs > 0 && octave == chosen;
      const Tally through{ptx::shuffle(entries, chosen) + warp_running_sum(int{member}),
                          ptx::shuffle(jobs, chosen) + warp_running_sum(member ? own_jobs : 0)};
      const Tally total = through.of_lane(31);
      if (member) before = {through.entries - 1, through.jobs - own_jobs};
      if (lane_index() == chosen) *this = total;
      pending &= ~ptx::ballot(member);
    }
    return before;
  }

  DEVICE Tally of_lane(int lane) const {
    return {ptx::shuffle(entries, lane), ptx::shuffle(jobs, lane)};
  }
};

template <int kStrips, class Args>
DEVICE void make_schedule(const Call<Args>& call) {
  const Args& args = call.args;
  const Offsets q_offsets{args.cu_seqlens_q, args.q_tokens, call.sequences};
  const Offsets k_offsets{args.cu_seqlens_k, args.k_tokens, call.sequences};
  const int kv_heads = args.kv_heads;
  Schedule& schedule = schedule_of(call);

  // The first pass counts, and the second places.
  Tally tally;
#pragma unroll 1
  for (int pass = 0; pass < 2; ++pass) {
    OffsetScan q_scan{q_offsets, 0}, k_scan{k_offsets, 0};
    const int first_token = q_scan.end;
    // Not q_scan.done(), which means the same: this form keeps the measured machine code.
    while (call.sequences > int64_t{static_cast<uint32_t>(q_scan.next_index)}) {
      const scheduler::Sequence q = q_scan.next(), k = k_scan.next();
      const int head_jobs = divide_up(divide_up(q.length, kStripRows) * call.group_heads, kStrips);
      const int jobs = head_jobs * kv_heads, keys = greater(k.length, 1);
      const int exponent = (ptx::to_bits(static_cast<float>(keys)) >> 23) - 127;
      const Tally place = tally.add(31 - exponent, jobs);
      if (pass == 0 || jobs == 0) continue;
      const int sections = divide_up(kv_heads, greater(call.section_keys / keys, 1));
      entries_of(schedule)[place.entries] = {
          place.jobs, place.jobs + jobs, head_jobs, divide_up(kv_heads, sections),
          q.begin,    q.length,          k.begin,   k.length};
    }
    if (pass == 1) break;
    const Tally through{warp_running_sum(tally.entries), warp_running_sum(tally.jobs)};
    if (lane_index() == 31) schedule = {0, through.jobs, through.entries, first_token, q_scan.end};
    tally = {through.entries - tally.entries, through.jobs - tally.jobs};
  }
}

}  // namespace attention
