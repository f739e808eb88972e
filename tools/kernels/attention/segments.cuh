// A few queries on many keys would leave most of the card idle, so those keys are split into
// segments. Each gives a partial result: a row's total, and its sums before they are normalised.
//
// A row's partial results are folded from the first to the last. If the workspace has room for them
// all, each segment has its own job, and a second kernel folds them. If not, the batch has work
// enough, and one block takes the segments in turn and folds as it goes. The bits are the same.
#pragma once

#include "attention/call.h"
#include "attention/rows.cuh"
#include "attention/softmax.cuh"
#include "ptx/copy.cuh"

namespace attention {

// Takes one more segment into `total`, and then into each sum.
struct Fold {
  float kept, added;

  DEVICE Fold(Total& total, Total more) {
    const float shift = ptx::maximum(total.shift, more.shift);
    kept = ptx::exp2(total.shift - shift);
    added = ptx::exp2(more.shift - shift);
    total = {shift, (*this)(total.sum, more.sum)};
  }

  DEVICE float operator()(float sum, float more) const {
    return ptx::multiply_add(sum, kept, more * added);
  }
};

DEVICE float* partial_at(const Call& call, int index) {
  const int floats = Splits::kHeaderFloats + call.v.size;
  return ptx::in_global_memory(call.splits.partials) + int64_t{index} * floats;
}

// Returns the factor that normalises the row, which is 0 if it saw no key.
DEVICE float close_row(const Call& call, Total total, int token, int head, bool stores) {
  constexpr float kLn2 = 0.693147180559945f;
  if (call.lse.present && stores) {
    *row_address<float>(call.lse, token, head) = kLn2 * (total.shift + ptx::log2(total.sum));
  }
  return total.sum == 0 ? 0 : ptx::reciprocal(total.sum);
}

// What storing a band's results needs of its job. It can be read well ahead.
struct Destination {
  int head, token, rows, partial, partial_step;
  bool resumes;

  Destination() = default;

  template <int kBands>
  DEVICE Destination(const Job<kBands>& job, const Band& band)
      : head(band.head),
        token(band.token),
        rows(band.rows),
        partial(band.partial),
        partial_step(ptx::shuffle(job.partial_step, 0)),
        resumes(job.resumes) {}
};

// The earlier results are read many at a time, since the whole block waits for them.
template <int kCount>
DEVICE void store_partials(const float (&sums)[kCount], const Total (&totals)[2], const Call& call,
                           const Destination& band) {
  constexpr int kTogether = kCount == 64 ? 64 : 32;
  const bool resumes = band.resumes;
  float* headers[2];
  int columns[2];
  Total before[2] = {totals[0], totals[1]};
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const bool exists = lane_row(row) < band.rows;
    headers[row] =
        partial_at(call, band.partial + (exists ? lane_row(row) * band.partial_step : 0));
    columns[row] = exists ? call.v.size : 0;
    if (resumes && exists) before[row] = *reinterpret_cast<const Total*>(headers[row]);
  }
  const auto pair_of = [&](int sum) {
    return headers[row_of(sum)] + (Splits::kHeaderFloats + lane_column()) + column_of(sum);
  };
  Total after[2];
#pragma unroll
  for (int first = 0; first < kCount; first += kTogether) {
    ptx::Float2 earlier[kTogether / 2] = {};
#pragma unroll
    for (int i = first; i < first + kTogether; i += 2) {
      if (resumes && column_of(i) < columns[row_of(i)]) {
        earlier[(i - first) / 2] = *reinterpret_cast<const ptx::Float2*>(pair_of(i));
      }
    }
    const Fold folds[] = {{after[0] = before[0], totals[0]}, {after[1] = before[1], totals[1]}};
#pragma unroll
    for (int i = first; i < first + kTogether; i += 2) {
      const ptx::Float2 pair = earlier[(i - first) / 2];
      const float x = resumes ? folds[row_of(i)](pair.x, sums[i]) : sums[i];
      const float y = resumes ? folds[row_of(i)](pair.y, sums[i + 1]) : sums[i + 1];
      ptx::store_pair_if(pair_of(i), ptx::to_bits(x), ptx::to_bits(y),
                         column_of(i) < columns[row_of(i)]);
    }
  }
  ptx::sync_warp();
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    if (columns[row] == 0 || lane_column() > 0) continue;
    *reinterpret_cast<Total*>(headers[row]) = resumes ? after[row] : totals[row];
  }
}

// By one warp, whose lanes take four columns each. The partial results go through shared memory,
// because ptxas would not keep so many loads to registers in flight.
template <class Element>
DEVICE void merge_row(const Call& call, int first_partial, int shares, int token, int head) {
  auto& staged = ptx::shared_memory<MergeStorage>().floats[warp_index()];
  const int own = Splits::kHeaderFloats + 4 * lane_index();
#pragma unroll 1
  for (int first_column = 0; first_column < call.v.size; first_column += 128) {
    const int column = first_column + 4 * lane_index();
    Total total{};
    Float4 sums{};
#pragma unroll 1
    for (int first = 0; first < shares; first += MergeStorage::kShares) {
      const int count = lesser(shares - first, MergeStorage::kShares);
      ptx::sync_warp();
#pragma unroll 4
      for (int i = 0; i < count; ++i) {
        const float* header = partial_at(call, first_partial + first + i);
        if (lane_index() == 0) ptx::copy_async(ptx::shared_address(staged[i]), header, true);
        ptx::copy_async(ptx::shared_address(staged[i] + own), header + first_column + own,
                        column < call.v.size);
      }
      ptx::commit_copies();
      ptx::wait_copies<0>();
      ptx::sync_warp();
      if (first == 0) {
        total = *reinterpret_cast<const Total*>(staged[0]);
        sums = *reinterpret_cast<const Float4*>(staged[0] + own);
      }
#pragma unroll 4
      for (int i = first == 0; i < count; ++i) {
        const Fold fold(total, *reinterpret_cast<const Total*>(staged[i]));
        const Float4 more = *reinterpret_cast<const Float4*>(staged[i] + own);
        for (int j = 0; j < 4; ++j) sums.of[j] = fold(sums.of[j], more.of[j]);
      }
    }
    const float norm = close_row(call, total, token, head, column == 0);
    for (float& sum : sums.of) sum = norm == 0 ? 0 : sum * norm;
    if (column < call.v.size) {
      store_four(row_address<Element>(call.output, token, head) + column, sums);
    }
  }
}

// The second kernel. It starts only once the schedule is complete.
template <class Element>
DEVICE void merge_segments(const Call& call) {
  const Merge* merges = ptx::in_global_memory(call.splits.merges);
  const int last = call.batch.sequences - 1, heads = call.batch.heads;
  int sequence = 0;
  for (int row = ptx::block_index() * kMergeWarps + warp_index(); last >= 0;
       row += ptx::block_count() * kMergeWarps) {
    sequence = first_from(
        sequence, last, [&](int index) { return (row < merges[index].end_row) | (index == last); });
    const Merge merge = merges[sequence];
    if (row >= merge.end_row) break;
    const int own = row - (sequence > 0 ? merges[sequence - 1].end_row : 0);
    ptx::wait_previous_kernel();
    merge_row<Element>(call, merge.first_partial + own * merge.shares, merge.shares,
                       merge.q_begin + own / heads, own % heads);
  }
  ptx::wait_previous_kernel();  // or the stream's next kernel might not wait for the jobs
}

}  // namespace attention
