// Generated from tools/kernels/attention/hopper/loaders.cuh. Do not edit.
// One warp claims the jobs. K, V and Q each have another that copies them in, so that none waits
// for another's buffer.
#pragma once

#include "attention/hopper/shared.cuh"
#include "attention/pages.cuh"
#include "attention/query_jobs.cuh"

namespace attention {

// Some keys in a cache's map. Its tile has only `rows` rows, and the rest load as zeros, whatever
// the next sequence or the tail of a page holds.
struct Piece {
  int rows, end;

  DEVICE Piece of_lane(int lane) const {
    return {ptx::shuffle(rows, lane), ptx::shuffle(end, lane)};
  }
};

// While the schedule is being made, each lane of one warp in every block asks L2 for 32 entries.
DEVICE void prefetch_table(const Call& call) {
  const Tensor<2>& table = call.pages.table;
  const uint32_t row_lines = divide_up(divide(call.batch.k_tokens, call.pages.by_size), 32);
  const uint32_t line = 32 * ptx::block_index() + lane_index();
  if (row_lines == 0 || line / row_lines >= call.batch.sequences) return;
  const int64_t entry =
      line / row_lines * table.stride[0] + line % row_lines * 32 * table.stride[1];
  ptx::prefetch_element(static_cast<char*>(table.data) +
                        entry * (table.dtype == DType::kInt64 ? 8 : 4));
}

// The piece that starts at a job's column `key`.
DEVICE Piece find_piece(const Parameters& parameters, const MapSteps& steps, const Job<kBands>& job,
                        int key) {
  const int rows = lesser(job.columns - key, parameters.piece_rows);
  if (rows <= 0) return {};
  if (!parameters.call.batch.paged) return {rows, job.origin + job.begin + key + rows};
  const Place place = locate(parameters.call.pages, job.origin, job.begin + key);
  if (place.page < 0) return {};
  return {rows, place.page * steps.page + (place.row + rows) * steps.row};
}

// Each lane finds a piece of a block before the warp waits for room.
template <bool kValues, int kPanels>
DEVICE void load_blocks(Panel<kKeys> (&slots)[kStages][kPanels], SharedStorage& shared,
                        const Parameters& parameters) {
  const TensorMap& map = kValues ? parameters.v : parameters.k;
  const MapSteps& steps = kValues ? parameters.v_steps : parameters.k_steps;
  Stream<kStages>& stream = kValues ? shared.values : shared.keys;
  const int piece_rows = parameters.piece_rows;
  ptx::prefetch_map(map);
  ptx::wait_previous_kernel();
  for (uint32_t number = 0, n = 0;; ++number) {
    shared.claimed.wait(number);
    const Job<kBands>& job = shared.job(number);
    const int keys = ptx::shuffle(job.columns, 0), head = ptx::shuffle(job.head, 0);
    const uint64_t policy = ptx::cache_policy(ptx::shuffle<int>(job.alone, 0));
    if (keys == kNoJob) return;
    for (int key = 0; key == 0 || key < keys; key += kKeys, ++n) {
      const int own_row = lesser(lane_index() * piece_rows, kKeys - piece_rows);
      const Piece own = find_piece(parameters, steps, job, key + own_row);
      if (!kValues && key + kKeys >= keys) shared.ending.arrive_warp(number);
      stream.await_room(n);
      ptx::sync_warp();
      if (ptx::elect_one()) ptx::arrive_expecting(stream.loaded[n], sizeof(slots[0]));
      const auto load = [&](int row, Piece piece) {
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel) {
          ptx::tma_load(&slots[n % kStages][panel].elements[row * 64], map,
                        ragged_tile(piece.end - piece.rows, piece.rows, head, 64 * panel),
                        stream.loaded[n], policy);
        }
      };
      // The next piece's shuffles run while this one is being started.
      Piece piece = own.of_lane(0);
#pragma unroll 1
      for (int lane = 1, row = 0; row < kKeys; ++lane, row += piece_rows) {
        const Piece next = own.of_lane(lane);
        if (ptx::elect_one()) load(row, piece);
        piece = next;
      }
    }
  }
}

// A job is claimed only when the last one's final keys are about to be loaded, which keeps the
// blocks' shares even.
DEVICE void claim_jobs(SharedStorage& shared, const Call& call) {
  // A call that may split keys is often short, and the first claim would delay all its loads.
  QueryJobs<kBands> jobs{{call.splits.segment_keys > 0 ? ptx::block_count() : 0}};
  if (call.batch.paged) prefetch_table(call);
  ptx::wait_previous_kernel();
  for (uint32_t number = 0;; ++number) {
    Job<kBands>& job = shared.job(number);
    jobs.claim(job, *ptx::in_global_memory(call.schedule), call.batch);
    shared.claimed.arrive_warp(number);
    if (ptx::shuffle(job.columns, 0) == kNoJob) return;
    shared.ending.wait(number);
  }
}

// One thread.
DEVICE void load_queries(SharedStorage& shared, const TensorMap& map) {
  ptx::prefetch_map(map);
  for (uint32_t number = 0;; ++number) {
    shared.claimed.wait(number);
    const Job<kBands>& job = shared.job(number);
    if (job.columns == kNoJob) return;
    if (!variant::kQueriesInRegisters && number > 0) {
      prefetch_bands<kHeadDim / 64>(map, job.bands, kBands);
    }
#pragma unroll 1
    for (int strip = 0; strip < kStrips; ++strip) {
      shared.queries[strip].await_room(number);
      load_bands<kHeadDim / 64>(shared.q[strip], map, job.bands + 4 * strip,
                                shared.queries[strip].loaded[0]);
    }
  }
}

}  // namespace attention
