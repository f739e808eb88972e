// The jobs that keep keys. Each streams the queries that see them, in all the heads that share the
// KV head, or in its part of those heads.
#pragma once

#include "attention/backward/call.h"
#include "attention/jobs.cuh"

namespace attention {

// Under a causal mask a sequence's first keys make jobs twice as long as its mean. A section
// therefore holds enough jobs for its short ones to even the blocks out. A sequence with too few
// is listed in tiers, so that its long jobs start before the short ones of other sequences.
template <int kBands>
struct KeyDivider {
  static constexpr bool kKeepsKeys = true;
  static constexpr int kTiers = kKeyTiers, kRows = kBands * kBandRows;

  const Call& call;

  DEVICE int divide(Entry& entry, int, int tier) const {
    const int kv_heads = call.batch.kv_heads, blocks = divide_up(entry.k_length, kRows);
    const int sections = lesser(blocks * call.head_parts * kv_heads / call.section_jobs, kv_heads);
    const auto start = [&](int number) {
      if (number == 0) return 0;
      return sections > 0 || number == kTiers ? blocks : blocks - (blocks >> number);
    };
    entry.first_block = start(tier);
    entry.shares = call.head_parts;
    entry.head_jobs = (start(tier + 1) - entry.first_block) * entry.shares;
    entry.section_heads = divide_up(kv_heads, greater(sections, 1));
    const Window window = Window::of_keys(call.batch, entry);
    const int key = lesser(entry.first_block * kRows, entry.k_length - 1);
    return greater(window.end(key), 0) - greater(window.first(key), 0);
  }
};

template <int kBands>
struct KeyJobs {
  JobQueue queue;

  // Describes the block's next job in `job`.
  DEVICE void claim(Job<kBands>& job, const Call& call, int pass) {
    Schedule& schedule = *ptx::in_global_memory(call.key_jobs);
    if (queue.claim(schedule, pass)) {
      describe(job, queue.ticket(schedule, call.batch.kv_heads), call.batch);
    } else if (lane_index() == 0) {
      job.columns = kNoJob;
    }
  }

  DEVICE static void describe(Job<kBands>& job, const Ticket& ticket, const Batch& batch) {
    const Entry& entry = ticket.entry;
    const uint32_t parts = entry.shares, part = ticket.rank % parts;
    const int low = (entry.first_block + ticket.rank / parts) * kBands * kBandRows;
    if (lane_index() == 0) {
      const int fewest = batch.group_heads / parts, longer = batch.group_heads % parts;
      job.origin = entry.q_begin;
      job.head = ticket.kv_head * batch.group_heads + part * fewest + lesser<int>(part, longer);
      job.heads = fewest + (static_cast<int>(part) < longer);
    }

    const Window window = Window::of_keys(batch, entry);
    const int end = lesser(low + kBands * kBandRows, entry.k_length);
    const int begin = greater(window.first(low), 0);
    if (lane_index() < kBands) {
      const int top = lesser(low + kBandRows * lane_index(), end), token = entry.k_begin + top;
      job.bands[lane_index()] = {ticket.kv_head,
                                 token,
                                 lesser(end - top, kBandRows),
                                 static_cast<int>(part) * batch.k_tokens + token,
                                 window.first(lesser(top, end - 1)) - begin,
                                 window.end(lesser(top, end - 1)) - begin};
    }
    if (lane_index() == 0) {
      job.begin = begin;
      job.columns = greater(window.end(end - 1) - begin, 0);
    }
  }
};

}  // namespace attention
