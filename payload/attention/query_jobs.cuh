// Generated from tools/kernels/attention/query_jobs.cuh. Do not edit.
// The jobs that keep queries. A job's bands read the same keys: first those of the same tokens in
// the heads that share a KV head, then those of earlier tokens.
#pragma once

#include "attention/jobs.cuh"

namespace attention {

template <int kBands>
struct QueryDivider {
  static constexpr bool kKeepsKeys = false;
  static constexpr int kTiers = 1;

  const Batch& batch;
  const Splits& splits;
  int spare_rows = 0, partial_rows = 0, merged_rows = 0;  // so far

  DEVICE int divide(Entry& entry, int sequence, int) {
    const int blocks = divide_up(divide_up(entry.q_length, kBandRows) * batch.group_heads, kBands);
    const int keys = lesser<uint32_t>(entry.k_length, 0u + entry.q_length + batch.keys_before);
    entry.shares = entry.segments = 1;
    if (splits.segment_keys > 0) split(entry, sequence, blocks * batch.kv_heads, keys);
    entry.head_jobs = blocks * entry.shares;
    // A head's only block of queries has no other to share its keys with.
    const int fitting = blocks > 1 ? batch.section_keys / greater(keys, 1) : batch.kv_heads;
    entry.section_heads = divide_up(batch.kv_heads, divide_up(batch.kv_heads, greater(fitting, 1)));
    return keys / entry.shares;
  }

  // The segments follow from the sequence's own lengths. Only whether each gets a job of its own
  // depends on the batch.
  DEVICE void split(Entry& entry, int sequence, int jobs, int keys) {
    constexpr int kKeysForQuery = 8;  // with fewer, the partial results would cost too much
    const int waves = jobs <= splits.places / Splits::kMostWaves ? 1 : Splits::kMostWaves;
    const int most =
        lesser(keys / splits.segment_keys, keys / kKeysForQuery / greater(entry.q_length, 1));
    entry.segments = greater(lesser(waves * splits.places / greater(jobs, 1), most), 1);

    const int rows = entry.segments > 1 ? entry.q_length * batch.heads : 0;
    const int spare = advance(spare_rows, rows * (entry.segments - 1));
    spare_rows = lesser(spare_rows, splits.spare_rows + 1);
    if (spare <= splits.spare_rows) entry.shares = entry.segments;
    entry.first_partial = advance(partial_rows, rows * entry.shares) - rows * entry.shares;
    const Merge merge{advance(merged_rows, rows), entry.first_partial, entry.shares, entry.q_begin};
    if (sequence < batch.sequences) ptx::in_global_memory(splits.merges)[sequence] = merge;
  }

  // Adds every lane's count to the total, and returns the total just after this lane's.
  DEVICE static int advance(int& total, int count) {
    const int through = total + warp_running_sum(count);
    total = ptx::shuffle(through, 31);
    return through;
  }
};

template <int kBands, bool kSplits = true>
struct QueryJobs {
  JobQueue queue;
  int turn = 0;  // among the segments that one claim covers

  // Describes the block's next job in `job`.
  DEVICE void claim(Job<kBands>& job, Schedule& schedule, const Batch& batch) {
    if (turn > 0 || queue.claim(schedule, 0)) {
      describe(job, queue.ticket(schedule, batch.kv_heads), batch);
    } else if (lane_index() == 0) {
      job.columns = kNoJob;
    }
  }

  // From the last queries, which see the most keys, to the first.
  DEVICE void describe(Job<kBands>& job, const Ticket& ticket, const Batch& batch) {
    const Entry& entry = ticket.entry;
    const bool leads = lane_index() == 0;
    const uint32_t group = batch.group_heads, share = ticket.rank % entry.shares;
    const int last =
        divide_up(entry.q_length, kBandRows) * group - 1 - ticket.rank / entry.shares * kBands;
    const int band = last - lane_index();
    const int top = greater(band, 0) / group * kBandRows;
    const int head = ticket.kv_head * group + greater(band, 0) % group;
    const int rows = band < 0 ? 0 : lesser(entry.q_length - top, kBandRows);
    Band& own = job.bands[lesser(lane_index(), kBands - 1)];
    if (lane_index() < kBands) {
      own.head = head;
      own.token = entry.q_begin + top;
      own.rows = rows;
      own.partial = entry.first_partial + (1u * top * batch.heads + head) * entry.shares + share;
    }
    if (leads) {
      job.origin = entry.k_begin;
      job.head = ticket.kv_head;
      job.heads = 1;
      job.partial_step = entry.segments > 1 ? batch.heads * entry.shares : 0;
      job.alone = entry.head_jobs == entry.shares;
      job.resumes = turn > 0;
    }

    const Window window = Window::of_queries(batch, entry);
    const int low = ptx::shuffle(top, kBands - 1), high = ptx::shuffle(top + rows - 1, 0);
    const int seen = greater(window.first(low), 0), end = greater(window.end(high), 0);
    // Segments start on multiples of 16 keys, as pages do.
    const int start = seen / kPageUnit, units = divide_up(end, kPageUnit) - start;
    const int segment = divide_up(units, entry.segments);
    const int begin = (start + lesser<int>((share + turn) * segment, units)) * kPageUnit;
    if (lane_index() < kBands) {
      own.first = greater(window.first(top), begin - kBandRows) - begin;
      own.end = greater(window.end(top), begin - kBandRows) - begin;
    }
    if (leads) {
      job.begin = begin;
      job.columns = greater(lesser(end - begin, segment * kPageUnit), 0);
      job.clear_begin = greater(window.first(high), begin) - begin;
      job.clear_end = greater(window.end(low), begin) - begin;
    }
    if (kSplits) turn = turn + entry.shares < entry.segments ? turn + 1 : 0;
  }
};

}  // namespace attention
