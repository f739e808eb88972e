// Generated from tools/kernels/attention/jobs.cuh. Do not edit.
// Blocks take jobs from a schedule as they become free.
#pragma once

#include "attention/schedule.cuh"

namespace attention {

// A job's columns are the rows that it streams, counted from its first.
struct alignas(8) Band {
  int32_t head, token;
  int32_t rows;        // 0 if the job has no such band
  int32_t partial;     // where its first row goes, if the job makes only a part of the result
  int32_t first, end;  // Row r meets the columns from first + r to below end + r.
};

template <int kBands>
struct Job {
  Band bands[kBands];
  int32_t columns;                 // kNoJob once all are taken
  int32_t origin, begin;           // the entry's q_begin or k_begin, and column 0's place in it
  int32_t head, heads;             // whose rows it streams
  int32_t clear_begin, clear_end;  // Every row meets these.
  int32_t partial_step;            // between rows of partial results; 0 if it makes none
  int16_t alone;                   // No other job streams these rows, so L2 need not keep them.
  int16_t resumes;                 // It adds to the partial results that the last job left.
};

constexpr int kNoJob = -1;

// Which rows of the other side a row meets, by their places in the sequence. The two sides' last
// rows have the same position.
struct Window {
  int shift, before, after, others;

  DEVICE Window(int own, int others, int before, int after)
      : shift(others - own),
        before(lesser(before, others)),
        after(lesser(after, own)),
        others(others) {}

  DEVICE static Window of_queries(const Batch& batch, const Entry& entry) {
    return {entry.q_length, entry.k_length, batch.keys_before, batch.keys_after};
  }
  DEVICE static Window of_keys(const Batch& batch, const Entry& entry) {
    return {entry.k_length, entry.q_length, batch.keys_after, batch.keys_before};
  }

  // Either may be negative.
  DEVICE int first(int row) const { return row + shift - before; }
  DEVICE int end(int row) const { return lesser(row + shift + after, others - 1) + 1; }
};

// A warp finds the first index from `start` on that fits. `last` must fit.
template <class Fits>
DEVICE int first_from(int start, int last, Fits fits) {
  for (;; start += 32) {
    const uint32_t fitting = ptx::ballot(fits(lesser(start + lane_index(), last)));
    if (fitting != 0) return start + ptx::lowest_bit(fitting);
  }
}

// A job's place among those of its entry.
struct Ticket {
  const Entry& entry;
  int kv_head;
  uint32_t rank;  // among that head's jobs
};

// Used by one whole warp of each block.
struct JobQueue {
  int dealt = 0;    // jobs that go to the blocks in order, with no claim: none, or one for each
  int number = -1;  // of the latest job
  int cursor = 0;   // its entry

  // Returns false once all are taken.
  DEVICE bool claim(Schedule& schedule, int pass) {
    const int jobs = schedule.jobs, entries = schedule.entries;
    if (dealt > 0 && number < 0) {
      number = ptx::block_index();
    } else {
      const int own = lane_index() == 0 ? ptx::take_number(&schedule.claimed[pass]) : 0;
      number = dealt + ptx::shuffle(own, 0);
    }
    if (number >= jobs) return false;
    cursor = first_from(cursor, entries - 1,
                        [&](int index) { return number < entries_of(schedule)[index].end_job; });
    return true;
  }

  // Jobs go section by section, and in each the KV heads take turns.
  DEVICE Ticket ticket(Schedule& schedule, int kv_heads) const {
    const Entry& entry = entries_of(schedule)[cursor];
    const uint32_t index = number - entry.first_job;
    const uint32_t first_head =
        index / (entry.head_jobs * entry.section_heads) * entry.section_heads;
    const uint32_t heads = lesser<uint32_t>(entry.section_heads, kv_heads - first_head);
    const uint32_t in_section = index - first_head * entry.head_jobs;
    return {entry, static_cast<int>(first_head + in_section % heads), in_section / heads};
  }
};

}  // namespace attention
