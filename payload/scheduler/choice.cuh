// Generated from tools/kernels/scheduler/choice.cuh. Do not edit.
// Chooses the V split and the cuts from the real lengths, for a call whose host does not know them.
//
// Every block makes the same choice, with one warp. Each lane estimates one candidate by the cost
// model of flashinfer_like.dispatch.gdn: half of the lanes split V, the first of each half makes no
// cuts, and the others cut the longest sequence into ever more segments. The host's plan has the
// shortest segments and the most blocks, so its workspace and its grid suffice for any of them.
#pragma once

#include "scheduler/sequences.cuh"

namespace scheduler {

struct Chosen {
  bool split_values, whole_jobs, one_wave_of_slices;
  int32_t segment_chunks;
};

// The jobs of one round, for one group of heads.
struct RoundLoad {
  float jobs = 0, work = 0;  // The work is that of their chunks.
  float longest = 0, output_chunks = 0;
};

template <class Traits>
struct Chooser {
  static constexpr int kCandidates = 16;

  const typename Traits::Args& args;
  const Alternatives& alternatives;

  // A wrong count can only cost time, so this does without the scan's running maximum and prefixes.
  DEVICE int chunks_of(int index) const {
    const SequenceScan<Traits> scan{args, 0, 0, 0};
    return divide_up(greater(scan.offset(index + 1) - scan.offset(index), 0), kChunk);
  }

  DEVICE static float round_up(float x) { return -ptx::floor(1e-3f - x); }  // with room for error

  DEVICE float time_of(const RoundLoad& round, const JobTimes& times, float teams, float transfer,
                       float hand_over) const {
    const float longest = times.job + round.longest * times.output;
    const float even = (round.work + round.jobs * times.job) * ptx::reciprocal(teams);
    transfer += round.output_chunks * alternatives.chunk_transfer;
    const float bound =
        greater(longest + alternatives.contention * lesser(longest, transfer), transfer);
    return round.jobs > teams ? greater(bound, even + hand_over) : bound;
  }

  // Every lane gets the same answer.
  DEVICE Chosen choose() const {
    const int sequences = args.sequences, lane = lane_index(), shortest = args.segment_chunks;
    uint32_t total = 0, longest = 0, longest_short = 0, live = 0;
#pragma unroll 1
    for (int first = 0; first < sequences; first += 32) {
      const uint32_t chunks = chunks_of(first + lane);
      total += chunks;
      live += chunks > 0;
      longest = greater(longest, chunks);
      if (chunks <= static_cast<uint32_t>(shortest)) longest_short = greater(longest_short, chunks);
    }
    total = ptx::warp_sum(total);
    live = ptx::warp_sum(live);
    longest = ptx::warp_max(longest);

    const bool split = lane >= kCandidates;
    const JobTimes times = split ? alternatives.split : alternatives.whole;
    const float teams = times.teams;
    const float first_share =
        Traits::kJointSummary ? times.summary * ptx::reciprocal(times.output) : 1.0f;
    // One more segment than teams fills the card, since the first is done early.
    const float segments = 1 + (ptx::floor(teams) + 1) * (lane % kCandidates) / (kCandidates - 1);
    const float limit = greater<float>(round_up(longest * ptx::reciprocal(segments)), shortest);

    RoundLoad first,
        last{static_cast<float>(live), 0, static_cast<float>(ptx::warp_max(longest_short))};
    float steps = 0, fix_ups = 0, fixed_up = 0;
#pragma unroll 1
    for (int start = 0; start < sequences; start += 32) {
      const int own = chunks_of(start + lane);
#pragma unroll 1
      for (uint32_t lanes = ptx::ballot(own > shortest); lanes; lanes &= lanes - 1) {
        const float chunks = ptx::shuffle(own, ptx::lowest_bit(lanes));
        const float cuts = round_up(chunks * ptx::reciprocal(limit)) - 1, middle = cuts - 1;
        const float length = round_up(chunks * ptx::reciprocal(cuts + first_share));
        const float opening = length * first_share;
        last.longest = greater(last.longest, middle < 0 ? chunks : length);
        if (middle < 0) continue;
        const float jobs = Traits::kJointSummary ? cuts : cuts + middle;
        first.jobs += jobs;
        first.work += jobs * length * times.summary;
        first.longest = greater(first.longest, opening);
        first.output_chunks += opening;
        steps = greater(steps, middle);
        fix_ups += middle;
        fixed_up += middle > 0;
      }
    }
    last.jobs += fix_ups;
    last.output_chunks = total - first.output_chunks;
    last.work = last.output_chunks * times.output;

    // Equal jobs that fill whole waves need no hand-overs.
    const float waves = round_up(live * ptx::reciprocal(teams));
    const float idle =
        (waves - live * ptx::reciprocal(teams)) * (times.job + longest * times.output);
    const bool whole_jobs =
        first.jobs == 0 && total == live * longest && idle < alternatives.hand_over;
    float time = time_of(last, times, teams, live * alternatives.state_transfer,
                         whole_jobs ? idle : alternatives.hand_over);
    if (first.jobs > 0) {
      time += time_of(first, times, teams, 0, alternatives.hand_over) + alternatives.cp_rounds +
              greater(steps, fix_ups * alternatives.slice_waves) * alternatives.fix_up_step;
    }

    // Positive floats order as their bits do. Of equal times, the lowest lane's wins.
    const uint32_t rank = ~(ptx::to_bits(time) | 31) | (31 - lane);
    const int best = 31 - ptx::warp_max(rank) % 32;
    const auto of_best = [&](bool vote) { return (ptx::ballot(vote) >> best & 1) != 0; };
    return {best >= kCandidates, of_best(whole_jobs),
            of_best(fixed_up * alternatives.slice_waves <= 1),
            ptx::shuffle(first.jobs > 0 ? static_cast<int>(limit) : 0, best)};
  }
};

// Turns a copy of the host's plan into the chosen one.
template <class Args>
DEVICE void adopt(const Chosen& chosen, const Alternatives& alternatives, Args& args,
                  LaunchPlan& plan) {
  if (chosen.split_values) {
    args.split_values = true;
    args.job_cost = alternatives.split_job_cost;
    args.summary_cost = alternatives.split_summary_cost;
    plan.teams = alternatives.split_teams;
    plan.team_size *= 2;
    plan.by_team_size = alternatives.by_split_team_size;
    args.blocks = plan.teams * plan.team_size;
  }
  if (chosen.whole_jobs) args.shortest_part = 0;
  args.segment_chunks = chosen.segment_chunks;
  plan.summarising_blocks = chosen.segment_chunks > 0 ? args.blocks : 0;
}

}  // namespace scheduler
