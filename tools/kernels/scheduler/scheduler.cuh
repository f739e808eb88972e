// Divides a round's work among the blocks, from the real lengths. Each block derives its own
// share with one warp; nothing is exchanged and the host's hints play no part.
//
// A job is one pass over one segment for one group of heads. A team of blocks takes it, a block
// for each head or half head, so that they read the same q and k at the same time.
//
// A job longer than an even share gets a team to itself. The others are laid end to end and the
// line is cut into equal shares. Where a cut falls inside a job, the later share starts with that
// job's first chunks and hands the state over to the earlier share, which ends with the rest. No
// job is longer than a share, so the state is ready when it is needed (McNaughton's rule).
//
// CUDA may start blocks in any order. So a block that comes to its part of a divided job before the
// other has begun does all of that job, and never waits for a block that is not running.
#pragma once

#include "ptx/barrier.cuh"
#include "scheduler/rounds.cuh"
#include "scheduler/sequences.cuh"

namespace scheduler {

enum class Pass : int32_t {
  kOutputs,
  kFromZero,    // N: the state that a segment leaves, starting from zeros
  kTransition,  // M: the same with V = 0, starting from the identity
  kSummary,     // both at once, where the traits say so
  kSwap,        // no tokens: the slot carries states from one job to the next
  kEnd,         // no work is left
};

// Chunks [begin, end) of a job's `chunks`.
struct JobPart {
  Pass pass;
  int segment;
  int head_group;
  int begin, end, chunks;
  bool last;  // of the share, if the share is full
};

// A sequence's jobs form two runs of equal ones: its middle segments, and its first or last.
struct JobRun {
  int jobs;
  int chunks;
  int chunk_cost;
  uint32_t cost;  // of one job
};

template <class Traits>
struct Scheduler {
  const typename Traits::Args& args;
  const LaunchPlan& plan;
  const uint32_t& place;
  Sequence (&batch)[32];  // in shared memory: registers are scarce

  DEVICE SequenceScan<Traits> scan() const { return {args, has_cuts<Traits>(args)}; }
  DEVICE bool summarising() const { return Traits::kCuts && summarises(plan, place); }
  DEVICE bool holds_middle(int lane) const { return has_cuts<Traits>(args) && lane % 2 == 0; }

  DEVICE JobRun run_of(const Sequence& s, int lane) const {
    JobRun run{0, s.segment_chunks, static_cast<int>(args.output_cost), 0};
    if (holds_middle(lane)) {
      run.jobs = greater(s.segments - 2, 0) * (summarising() && !Traits::kJointSummary ? 2 : 1);
      if constexpr (Traits::kCuts) {
        if (summarising()) run.chunk_cost = args.summary_cost;
      }
    } else if (summarising()) {
      run.jobs = s.segments > 1;
      run.chunks -= s.shortfall;
    } else {
      run.jobs = s.chunks > 0;
      run.chunks = s.chunks + s.shortfall - (s.segments - 1) * s.segment_chunks;
    }
    run.jobs *= plan.head_groups;
    run.cost = run.jobs > 0 ? static_cast<int>(args.job_cost) + run.chunks * run.chunk_cost : 0;
    return run;
  }

  DEVICE JobPart whole_job(const Sequence& s, const JobRun& run, int lane, uint32_t job) const {
    const int nth = divide(job, plan.by_head_groups);
    JobPart part{Pass::kOutputs, 0,         static_cast<int>(job) - nth * plan.head_groups, 0,
                 run.chunks,     run.chunks};
    if (!holds_middle(lane)) {
      part.segment = summarising() ? 0 : s.segments - 1;
    } else if (summarising() && !Traits::kJointSummary) {
      part.segment = 1 + nth / 2;
      part.pass = nth % 2 ? Pass::kTransition : Pass::kFromZero;
    } else {
      part.segment = 1 + nth;
      if (summarising()) part.pass = Pass::kSummary;
    }
    return part;
  }

  // How many chunks the later share takes of a job that reaches `overhang` into it.
  DEVICE int chunks_before_hand_over(const JobRun& run, uint32_t overhang) const {
    const int chunks =
        (static_cast<int>(overhang) - static_cast<int>(args.job_cost) / 2 + run.chunk_cost / 2) /
        run.chunk_cost;
    const int shortest = args.shortest_part;
    if (shortest > 0 && chunks >= shortest && run.chunks - chunks >= shortest) return chunks;
    return 2 * overhang >= run.cost ? run.chunks : 0;
  }

  // A stretch of the line of short jobs, measured in cost, or one place in the line of long ones.
  struct WorkRange {
    uint32_t long_above;
    uint32_t is_long;  // As a bool it takes two registers.
    uint32_t begin, end;
  };

  // Calls visit(this lane's run) for each batch of sequences, and returns the last offset. Most
  // calls have one batch, which is read only once: `known_end` is then its last offset.
  template <class Visit>
  DEVICE int for_each_batch(int known_end, Visit visit) const {
    SequenceScan<Traits> sequences{args, has_cuts<Traits>(args), 0, known_end};
    const bool read = known_end < 0 || args.sequences > 32 >> sequences.lane_shift;
    if (read) sequences.end = sequences.offset(0);
    do {
      if (ptx::ballot(read)) batch[lane_index()] = sequences.next();
      ptx::sync_warp();
      visit(run_of(batch[lane_index()], lane_index()));
      ptx::sync_warp();
    } while (read && !sequences.done());
    return sequences.end;
  }

  // The first scan counts every job as short, to find what is long.
  DEVICE WorkRange own_range(int& last_offset) const {
    const uint32_t teams = plan.teams, team = divide(own_block(plan, place), plan.by_team_size);
    constexpr uint32_t kUnknown = ~0u;
#pragma unroll 1
    for (uint32_t long_above = ptx::shuffle(kUnknown, 0);;) {
      uint32_t jobs = 0, long_jobs = 0, short_cost = 0, longest = 0;
      last_offset = for_each_batch(last_offset, [&](const JobRun& run) {
        const bool is_long = run.cost > long_above;
        jobs += run.jobs;
        long_jobs += is_long ? run.jobs : 0;
        short_cost += is_long ? 0 : run.jobs * run.cost;
        longest = greater(longest, is_long ? 0 : run.cost);
      });
      // The first blocks are spread over the card, and the last crowd into a corner of it.
      if (ptx::warp_sum(jobs) <= teams) return {0, true, team, team + 1};

      // Shares run against the order of places, so that the first part of a divided job falls to
      // the block that usually starts first.
      const uint32_t share = teams - 1 - team, first_short = ptx::warp_sum(long_jobs);
      if (share < first_short) return {long_above, true, share, share + 1};
      const uint32_t even = divide_up(ptx::warp_sum(short_cost), teams - first_short);
      const uint32_t length = greater(even, ptx::warp_max(longest));
      if (long_above != kUnknown || length == even) {
        return {long_above, false, (share - first_short) * length,
                (share - first_short + 1) * length};
      }
      long_above = even;
    }
  }

  // Calls visit(sequence, part) for this block's work, in order. Returns the last offset.
  template <class Visit>
  DEVICE int for_each_part(Visit visit) const {
    // The shuffles keep the compiler from making a copy of the scan for each use.
    int last_offset = ptx::shuffle(-1, 0);
    const WorkRange range = own_range(last_offset);
    uint32_t position = 0;
    return for_each_batch(last_offset, [&](const JobRun& own_run) {
      const bool in_line = (own_run.cost > range.long_above) == range.is_long;
      const uint32_t extent = in_line ? own_run.jobs * (range.is_long ? 1 : own_run.cost) : 0;
      const uint32_t stop = position + warp_running_sum(extent);
      const uint32_t own_start = stop - extent;
      position = ptx::shuffle(stop, 31);

      // Each lane keeps where the next job of its run begins.
      const uint32_t behind = greater(range.begin, own_start) - own_start;
      uint32_t job = range.is_long ? behind : behind / greater(own_run.cost, 1u);
      uint32_t begin = own_start + job * (range.is_long ? 1 : own_run.cost);
      const uint32_t limit = stop > range.begin ? lesser(stop, range.end) : 0;
      while (const uint32_t lanes = ptx::ballot(begin < limit)) {
        const int lane = ptx::lowest_bit(lanes);
        const JobRun run = run_of(batch[lane], lane);
        const uint32_t width = range.is_long ? 1 : run.cost, start = ptx::shuffle(begin, lane);
        JobPart part = whole_job(batch[lane], run, lane, ptx::shuffle(job, lane));
        trim(part, run, start, start + width, range);
        if (lane_index() == lane) {
          ++job;
          begin += width;
        }
        if (part.begin < part.end) visit(batch[lane], part);
      }
    });
  }

  // The same by a shorter way, where there are no cuts or prefixes, at most 32 sequences
  // and at most one job for each team.
  template <class Visit>
  DEVICE int for_own_job(Visit visit) const {
    static_assert(!Traits::kCuts && !Traits::kCheckpoints);
    SequenceScan<Traits> sequences{args, 0};
    const Sequence all = sequences.next();
    const uint32_t team = divide(place, plan.by_team_size);
    const int index = divide(team, plan.by_head_groups);
    const int chunks = ptx::shuffle(all.chunks, index % 32);
    if (index < args.sequences && chunks > 0) {
      const int begin = ptx::shuffle(all.begin, index), length = ptx::shuffle(all.length, index);
      const int head_group = team - index * plan.head_groups;
      visit(Sequence{index, begin, length, chunks, chunks, 0, 1, 0},
            JobPart{Pass::kOutputs, 0, head_group, 0, chunks, chunks, true});
    }
    return sequences.end;
  }

  // Whether this block has come to a divided job before the other one. The second lowers the flag,
  // for a replay of the same launch.
  DEVICE bool comes_first(bool has_first_part) const {
    const int starter = own_block(plan, place) - (has_first_part ? 0 : plan.team_size);
    uint64_t* claim = &plan.claims[2 * starter + summarising()];
    const bool second = lane_index() == 0 && ptx::exchange(claim, plan.token) == plan.token;
    if (second) *claim = 0;
    return !ptx::ballot(second);
  }

  // Leaves this share's part of a job that lies from `begin` to `end` in the line.
  DEVICE void trim(JobPart& part, const JobRun& run, uint32_t begin, uint32_t end,
                   const WorkRange& range) const {
    part.last = end >= range.end;
    if (begin >= range.begin && end <= range.end) return;
    const bool first = begin < range.begin;
    int split = chunks_before_hand_over(run, end - (first ? range.begin : range.end));
    if (split > 0 && split < run.chunks && comes_first(first) != first) split = 0;
    if (first) part.end = split;
    else part.begin = split;
  }
};

}  // namespace scheduler
