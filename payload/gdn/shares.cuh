// Generated from tools/kernels/gdn/shares.cuh. Do not edit.
// Divides a launch's work among the blocks, from the real lengths. Each block derives its own
// share with one warp; nothing is exchanged and the host's hints play no part.
//
// A job is one pass over one segment for one group of heads. A team of blocks takes it, a block
// for each head or half head, so that they read the same q and k at the same time.
//
// A job dearer than an even share gets a team to itself. The others are laid end to end and the
// line is cut into equal shares. Where a cut falls inside a job, the later share starts with that
// job's first chunks and hands the state over to the earlier share, which ends with the rest. No
// job is longer than a share, so the state is ready when it is needed (McNaughton's rule).
#pragma once

#include "gdn/sequences.cuh"

namespace gdn {

enum class Pass : int32_t {
  kOutputs,
  kFromZero,    // N: the state that a segment leaves, starting from zeros
  kTransition,  // M: the same with V = 0, starting from the identity
  kEnd,         // no work is left
};

// Chunks [begin, end) of a job's `chunks`.
struct JobPart {
  Pass pass;
  int segment;
  int head_group;
  int begin, end, chunks;
};

// A sequence's jobs form two runs of equal ones: its middle segments, and its first or last.
struct JobRun {
  int jobs;
  int chunks;
  int chunk_cost;
  uint32_t cost;  // of one job
};

template <class Args>
struct Shares {
  const Args& args;
  const LaunchPlan& plan;
  Sequence (&batch)[32];  // in shared memory: registers are scarce

  DEVICE bool summarising() const { return plan.phase == Phase::kSummarise; }
  DEVICE SequenceScan<Args> scan() const { return {args, args.segment_chunks > 0}; }
  DEVICE bool holds_middle(int lane) const { return args.segment_chunks > 0 && lane % 2 == 0; }

  DEVICE JobRun run_of(const Sequence& s, int lane) const {
    JobRun run{0, s.segment_chunks, static_cast<int>(args.output_cost), 0};
    if (holds_middle(lane)) {
      run.jobs = greater(s.segments - 2, 0) * (summarising() ? 2 : 1);
      if (summarising()) run.chunk_cost = args.summary_cost;
    } else if (summarising()) {
      run.jobs = s.segments > 1;
    } else {
      run.jobs = s.chunks > 0;
      run.chunks = s.chunks - (s.segments - 1) * s.segment_chunks;
    }
    run.jobs *= plan.head_groups;
    run.cost = run.jobs > 0 ? static_cast<int>(args.job_cost) + run.chunks * run.chunk_cost : 0;
    return run;
  }

  DEVICE JobPart whole_job(const Sequence& s, const JobRun& run, int lane, uint32_t job) const {
    const int nth = job / plan.head_groups;
    JobPart part{Pass::kOutputs, 0,         static_cast<int>(job) - nth * plan.head_groups, 0,
                 run.chunks,     run.chunks};
    if (!holds_middle(lane)) {
      part.segment = summarising() ? 0 : s.segments - 1;
    } else if (summarising()) {
      part.segment = 1 + nth / 2;
      part.pass = nth % 2 ? Pass::kTransition : Pass::kFromZero;
    } else {
      part.segment = 1 + nth;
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

  // A stretch of the line of cheap jobs, measured in cost, or one place in the line of dear ones.
  struct Share {
    uint32_t dear_above;
    bool dear;
    uint32_t begin, end;
  };

  DEVICE Share own_share() const {
    uint32_t jobs = 0, cost = 0;
    for (auto sequences = scan(); !sequences.done();) {
      const JobRun run = run_of(sequences.next(), lane_index());
      jobs += run.jobs;
      cost += run.jobs * run.cost;
    }
    jobs = ptx::warp_sum(jobs);
    cost = ptx::warp_sum(cost);

    // Shares run against the block order, so that a block waits only for one that was started
    // before it, and only for the first thing that one does.
    const uint32_t teams = plan.teams;
    const uint32_t place = teams - 1 - ptx::block_index() / static_cast<uint32_t>(plan.team_size);
    if (jobs <= teams) return {0, true, place, place + 1};

    const uint32_t dear_above = cost / teams;
    uint32_t dear_jobs = 0, cheap_cost = 0, longest = 0;
    for (auto sequences = scan(); !sequences.done();) {
      const JobRun run = run_of(sequences.next(), lane_index());
      if (run.cost > dear_above) {
        dear_jobs += run.jobs;
      } else {
        cheap_cost += run.jobs * run.cost;
        longest = greater(longest, run.cost);
      }
    }
    dear_jobs = ptx::warp_sum(dear_jobs);
    if (place < dear_jobs) return {dear_above, true, place, place + 1};
    const uint32_t even = divide_up(ptx::warp_sum(cheap_cost), teams - dear_jobs);
    const uint32_t length = greater(even, ptx::warp_max(longest));
    return {dear_above, false, (place - dear_jobs) * length, (place - dear_jobs + 1) * length};
  }

  // Calls visit(sequence, part) for this block's work, in order. Returns the last offset.
  template <class Visit>
  DEVICE int for_each_part(Visit visit) const {
    const Share share = own_share();
    uint32_t position = 0;
    auto sequences = scan();
    while (!sequences.done()) {
      const Sequence own = sequences.next();
      batch[lane_index()] = own;
      ptx::sync_warp();
      const JobRun own_run = run_of(own, lane_index());
      const bool in_line = (own_run.cost > share.dear_above) == share.dear;
      const uint32_t extent = in_line ? own_run.jobs * (share.dear ? 1 : own_run.cost) : 0;
      const uint32_t stop = position + warp_running_sum(extent);
      const uint32_t own_start = stop - extent;
      position = ptx::shuffle(stop, 31);

      uint32_t lanes = ptx::ballot(extent > 0 && own_start < share.end && stop > share.begin);
      for (; lanes; lanes &= lanes - 1) {
        const int lane = ptx::lowest_bit(lanes);
        visit_run(batch[lane], lane, ptx::shuffle(own_start, lane), share, visit);
      }
      ptx::sync_warp();
    }
    return sequences.end;
  }

  template <class Visit>
  DEVICE void visit_run(const Sequence& s, int lane, uint32_t start, const Share& share,
                        Visit visit) const {
    const JobRun run = run_of(s, lane);
    const uint32_t width = share.dear ? 1 : run.cost;
    for (int job = (greater(share.begin, start) - start) / width; job < run.jobs; ++job) {
      const uint32_t begin = start + job * width, end = begin + width;
      if (begin >= share.end) break;
      JobPart part = whole_job(s, run, lane, job);
      if (begin < share.begin || end > share.end) {
        const bool first = begin < share.begin;
        const int split = chunks_before_hand_over(run, end - (first ? share.begin : share.end));
        if (first) part.end = split;
        else part.begin = split;
      }
      if (part.begin < part.end) visit(s, part);
    }
  }
};

}  // namespace gdn
