// Generated from tools/kernels/attention/jobs.cuh. Do not edit.
// Blocks take jobs from the schedule as they become free.
#pragma once

#include "attention/schedule.cuh"

namespace attention {

struct alignas(16) Strip {
  int32_t head, token;
  int32_t rows;     // 0 if the job has no such strip
  int32_t visible;  // row r sees this many keys plus r, and at most all of the job's
};

template <int kStrips>
struct Job {
  Strip strips[kStrips];
  int32_t kv_head, k_begin;
  int32_t keys;  // that any row sees; kNoJob once all are taken
};

constexpr int kNoJob = -1;

// Used by one whole warp of each block.
template <int kStrips, class Args>
struct JobQueue {
  const Call<Args>& call;
  int cursor = 0;  // the latest job's entry

  // Describes the block's next job in `job`.
  DEVICE void claim(Job<kStrips>& job) {
    Schedule& schedule = schedule_of(call);
    const int number = ptx::shuffle(lane_index() == 0 ? ptx::take_number(&schedule.claimed) : 0, 0);
    if (number < schedule.jobs) describe(job, find_entry(schedule, number), number);
    else if (lane_index() == 0) job.keys = kNoJob;
  }

  DEVICE const Entry& find_entry(Schedule& schedule, int number) {
    const Entry* entries = entries_of(schedule);
    for (;; cursor += 32) {
      const int index = lesser(cursor + lane_index(), schedule.entries - 1);
      const uint32_t later = ptx::ballot(number < entries[index].end_job);
      if (later != 0) return entries[cursor += ptx::lowest_bit(later)];
    }
  }

  // Section by section, and in each from the last queries, which see the most keys, to the first.
  DEVICE void describe(Job<kStrips>& job, const Entry& entry, int number) const {
    const uint32_t index = number - entry.first_job;
    const uint32_t first_head =
        index / (entry.head_jobs * entry.section_heads) * entry.section_heads;
    const uint32_t heads = lesser<uint32_t>(entry.section_heads, call.args.kv_heads - first_head);
    const uint32_t in_section = index - first_head * entry.head_jobs;
    const int kv_head = first_head + in_section % heads;

    const int last_strip = divide_up(entry.q_length, kStripRows) * call.group_heads - 1;
    const int strip = last_strip - static_cast<int>(in_section / heads * kStrips) - lane_index();
    const uint32_t existing = greater(strip, 0), group_heads = call.group_heads;
    const int first_row = existing / group_heads * kStripRows;
    const int rows = strip < 0 ? 0 : lesser(entry.q_length - first_row, kStripRows);
    const int visible = entry.k_length - (call.args.causal ? entry.q_length - 1 - first_row : 0);
    const Strip own{static_cast<int>(kv_head * group_heads + existing % group_heads),
                    entry.q_begin + first_row, rows, visible};
    if (lane_index() < kStrips) job.strips[lane_index()] = own;
    if (lane_index() == 0) {
      job.kv_head = kv_head;
      job.k_begin = entry.k_begin;
      job.keys = greater(lesser(visible + rows - 1, entry.k_length), 0);
    }
  }
};

}  // namespace attention
