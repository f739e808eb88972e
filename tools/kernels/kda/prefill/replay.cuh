// The replay route, for heads whose channels all forget.
//
// Their jobs are laid end to end, and the line is divided into equal shares with no hand-overs. A
// share that begins inside a job has a seam there. It starts from zeros a few steps before the
// seam, and stores the state that it has warmed up. The share before stores the state that it has
// reached at the same token. If the two have the same bits, then so has everything after the seam:
// the results are those of an uncut job. Nothing rests on a bound, and probe.cuh only guesses where
// this will pay.
//
// A job with seams leaves its final state pending until the launch has ended, since its initial
// state may lie in the same slot and not have been read yet. If a seam does not hold, the team that
// ended the job redoes it from there in the last launch.
#pragma once

#include "kda/prefill/shared.cuh"

namespace kda {

enum Seam : uint64_t { kNoSeam, kSeamHolds, kSeamBreaks };

struct UncutTraits : Traits {
  static constexpr bool kCuts = false;
};

DEVICE StatePlace replay_state(const Problem& problem, int team, ReplayState which) {
  return {StatePlace::kParked, problem.first_replay_state + kReplayStates * team + which};
}

// Lists the heads that remember from the table's start, and the others from its end. Returns how
// many are replayed. Without exact cuts, one head that remembers takes as long as all do.
DEVICE int sort_heads(HeadTable& table, const Problem& problem) {
  const int heads = problem.args.heads;
  int replayed = 0;
#pragma unroll 1
  for (int first = 0; first < heads; first += 32) {
    const int head = first + lane_index();
    const int warm_up = head < heads ? ptx::load_relaxed(&problem.warm_ups[head]) : 0;
    const int through = replayed + warp_running_sum<32, int>(warm_up > 0);
    if (head < heads) {
      table.order[warm_up > 0 ? heads - through : head - through] = head;
      table.warm_ups[head] = warm_up;
    }
    replayed = ptx::shuffle(through, 31);
  }
  ptx::sync_warp();
  return replayed == heads || problem.args.segment_chunks > 0 ? replayed : 0;
}

// One team's share of the line. Places in it count chunks, and one more for each job's states.
class ReplayShare {
 public:
  DEVICE ReplayShare(Header& shared, const Problem& problem) : shared_(shared), problem_(problem) {}

  // This needs nothing from the probe, and runs beside it.
  DEVICE void measure() {
    uint32_t total = 0;
    Scan scan{problem_.args, 0};
    while (!scan.done()) total += width_of(scan.next().chunks);
    end_token = scan.end;
    head_length_ = ptx::warp_sum(total);
  }

  DEVICE void divide_line(int heads) {
    heads_ = heads;
    length_ = greater(divide_up(head_length_ * heads, problem_.plan.teams), kShortest);
  }

  // Calls visit(a ChunkPlanner, tokens to skip) for each run of chunks that the team has in this
  // launch.
  template <class Visit>
  DEVICE void for_each_run(Visit visit) const {
    const bool last_launch = problem_.plan.summarising_blocks == 0;
    const int begin = team_ * length_, end = last_launch ? begin + 1 : begin + length_;
    int position = 0;
    for (Scan scan{problem_.args, 0}; !scan.done() && position < end;) {
      ptx::sync_warp();
      const int width = width_of((shared_.sequences[lane_index()] = scan.next()).chunks);
      const int stop = position + warp_running_sum(width * heads_), start = stop - width * heads_;
      position = ptx::shuffle(stop, 31);
      ptx::sync_warp();
      // Each lane keeps its sequence's next job.
      int job = greater(begin - start, 0) / greater(width, 1);
      while (const uint32_t lanes =
                 ptx::ballot(width > 0 && job < heads_ && start + job * width < end)) {
        const int lane = ptx::lowest_bit(lanes);
        const int head = shared_.heads.order[problem_.args.heads - 1 - ptx::shuffle(job, lane)];
        visit_job(shared_.sequences[lane], head, begin - ptx::shuffle(start + job * width, lane),
                  last_launch, visit);
        job += lane_index() == lane;
      }
    }
  }

  int end_token = 0;  // of the last sequence

 private:
  using Scan = scheduler::SequenceScan<UncutTraits>;
  static constexpr int kShortest = 2;

  DEVICE static int width_of(int chunks) { return chunks + (chunks > 0); }

  // The share begins `offset` into the job.
  template <class Visit>
  DEVICE void visit_job(const scheduler::Sequence& sequence, uint32_t head, int offset,
                        bool last_launch, Visit visit) const {
    const int warm_tokens = kStep * shared_.heads.warm_ups[head];
    const int warm_up = divide_up(warm_tokens, scheduler::kChunk), chunks = sequence.chunks;
    // A seam that would lie within the warm-up moves to the job's start.
    auto chunk_at = [&](int place) {
      return place > chunks ? chunks : place - 1 > warm_up ? place - 1 : 0;
    };
    int first = chunk_at(offset);
    const int end = chunk_at(offset + length_);
    if (first == end) return;
    const bool seam = first > 0, ends = end == chunks;
    StatePlace source{};
    if (last_launch) {
      if (!seam || !ends) return;
      ptx::wait_previous_kernel();
      const int seams = divide_up(first - warm_up, length_);
      const int back = seams - 1 - seams_that_hold(seams);
      if (back < 0) return;
      first -= back * length_;
      source = replay_state(problem_, team_ - back - 1, kReached);
    }

    const uint32_t place = ptx::block_index();
#pragma unroll 1
    for (int warming = seam && !last_launch; warming >= 0; --warming) {
      scheduler::JobPart part{Pass::kOutputs, 0, 0, first, end, end};
      if (warming) part = {Pass::kFromZero, 0, 0, first - warm_up, first, first};
      scheduler::ChunkPlanner<UncutTraits> run{problem_.args, problem_.plan, place,
                                               sequence,      part,          head};
      if (seam) run.source = warming ? StatePlace{StatePlace::kZeros} : source;
      if (warming) {
        run.sink = replay_state(problem_, team_, kWarmedUp);
        if (lane_index() == 0) problem_.seams[team_] = kSeamHolds;
      } else if (!ends) {
        run.sink = replay_state(problem_, team_, kReached);
      } else if (seam && !last_launch && run.sink.kind == StatePlace::kFinal) {
        if (lane_index() == 0) problem_.pending[team_] = {run.sink.index, static_cast<int>(head)};
        run.sink = replay_state(problem_, team_, kPending);
      }
      visit(run, warming ? warm_up * scheduler::kChunk - warm_tokens : 0);
    }
  }

  // How many of the `seams` that end with this team's come before the first that breaks.
  DEVICE int seams_that_hold(int seams) const {
    const uint64_t* verdicts = &problem_.seams[team_ + 1 - seams];
#pragma unroll 1
    for (int first = 0; first < seams; first += 32) {
      const int own = first + lane_index();
      const uint32_t broken =
          ptx::ballot(own < seams && ptx::load_relaxed(verdicts + own) == kSeamBreaks);
      if (broken) return first + ptx::lowest_bit(broken);
    }
    return seams;
  }

  Header& shared_;
  const Problem& problem_;
  const int team_ = divide(ptx::block_index(), problem_.plan.by_team_size);
  int head_length_ = 0, heads_ = 0, length_ = 0;
};

// Checks a team's seam and stores its pending state, by one block of the fix-up's grid.
DEVICE void close_seam(const Problem& problem, int team) {
  const PendingState pending = problem.pending[team];
  if (ptx::load_relaxed(&problem.seams[team]) == kNoSeam) return;
#pragma unroll 1
  for (int row = 16 * warp_index(); row < problem.args.value_dim; row += kFixUpThreads / 2) {
    const auto port = state_port(problem, row);
    State last = {}, warmed_up = {}, reached = {};
    if (pending.slot >= 0) port.load(last, replay_state(problem, team, kPending), 0);
    port.load(warmed_up, replay_state(problem, team, kWarmedUp), 0);
    port.load(reached, replay_state(problem, team - 1, kReached), 0);
    uint32_t differences = 0;
#pragma unroll
    for (int i = 0; i < 8 * kKeyBlocks; ++i) {
      differences |= ptx::to_bits(warmed_up[i]) ^ ptx::to_bits(reached[i]);
    }
    if (ptx::ballot(differences) && lane_index() == 0) {
      ptx::exchange(&problem.seams[team], kSeamBreaks);
      ptx::exchange(problem.worst_seam, kSeamBreaks);
    }
    if (pending.slot >= 0) port.store(last, {StatePlace::kFinal, pending.slot}, pending.head);
  }
}

// Whether the replays have left nothing for the last launch.
DEVICE bool replays_did_everything(const Problem& problem) {
  bool remembers = false;
#pragma unroll 1
  for (int head = lane_index(); head < problem.args.heads; head += 32) {
    remembers |= ptx::load_relaxed(&problem.warm_ups[head]) == 0;
  }
  if (ptx::ballot(remembers)) return false;
  ptx::wait_previous_kernel();
  return !ptx::ballot(ptx::load_relaxed(problem.worst_seam) == kSeamBreaks);
}

}  // namespace kda
