// Generated from tools/kernels/attention/schedule.cuh. Do not edit.
// One warp turns the offsets into a list of jobs, with the longest ones first.
#pragma once

#include "attention/schedule.h"
#include "scheduler/sequences.cuh"

namespace attention {

using scheduler::Offsets, scheduler::OffsetScan;

DEVICE Entry* entries_of(Schedule& schedule) { return reinterpret_cast<Entry*>(&schedule + 1); }

// Sorts the entries by the octave of their longest job. Lane l keeps the tally of octave l.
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

// Each lane has a sequence, which is empty past the last one. The divider makes kTiers entries of
// it: divide(entry, sequence, tier) fills in the jobs, and returns how many rows the longest
// streams.
template <class Divider>
DEVICE void make_schedule(Schedule& schedule, const Batch& batch, const Divider& fresh) {
  const Offsets q_offsets{batch.cu_seqlens_q, batch.q_tokens, batch.sequences};
  const Offsets k_offsets{batch.cu_seqlens_k, batch.k_tokens, batch.sequences};

  // The first pass counts, and the second places. With an entry for each lane at the most, the
  // first has all that the second would find.
  const bool few = Divider::kTiers == 1 && batch.sequences <= 32;
  Tally tally, place;
  Entry entry{};
  int octave = 0;
  const auto store = [&](Tally at) {
    entry.first_job = at.jobs;
    entry.end_job = at.jobs + entry.head_jobs * batch.kv_heads;
    if (entry.head_jobs > 0) entries_of(schedule)[at.entries] = entry;
  };
#pragma unroll 1
  for (int pass = 0; pass < 2; ++pass) {
    Divider divider = fresh;
    const auto used_keys = [&](int index) {
      return load_integer_or(batch.seqused_k, index, batch.k_tokens, index < batch.sequences);
    };
    int64_t used = used_keys(lane_index());
    OffsetScan q_scan{q_offsets, 0}, k_scan{k_offsets, 0};
    const OffsetScan& kept = Divider::kKeepsKeys ? k_scan : q_scan;
    const int first_token = kept.end;
    while (!q_scan.done()) {
      const int index = q_scan.next_index + lane_index();
      const scheduler::Sequence q = q_scan.next(), k = k_scan.next();
      entry.q_begin = q.begin;
      entry.q_length = q.length;
      entry.k_begin = batch.paged ? index : k.begin;
      entry.k_length = clamped(used, 0, batch.paged ? batch.k_tokens : k.length);
      used = used_keys(index + 32);
#pragma unroll 1
      for (int tier = 0; tier < Divider::kTiers; ++tier) {
        const float longest = greater(divider.divide(entry, index, tier), 1);
        octave = 31 - ((ptx::to_bits(longest) >> 23) - 127);
        place = tally.add(octave, entry.head_jobs * batch.kv_heads);
        if (pass == 1) store(place);
      }
    }
    if (pass == 1) break;
    const Tally through{warp_running_sum(tally.entries), warp_running_sum(tally.jobs)};
    if (lane_index() == 31) {
      schedule = {{}, through.jobs, through.entries, first_token, kept.end};
    }
    tally = {through.entries - tally.entries, through.jobs - tally.jobs};
    if (few) {
      const Tally earlier = tally.of_lane(octave);
      return store({earlier.entries + place.entries, earlier.jobs + place.jobs});
    }
  }
}

}  // namespace attention
