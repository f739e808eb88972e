// Generated from tools/kernels/delta/steps/block.cuh. Do not edit.
// Several tokens of a delta rule, on a tile of one state's rows that stays in registers.
//
// Each group of 16 lanes stages one step for the block. All groups then take those steps on their
// own rows, and so on until the sequence ends. In a large batch a block makes several passes, each
// on another tile, for which it stages again only if the steps did not fit at once.
//
// Branches go through votes, which tell the compiler that a warp stays together.
//
// A ragged call has the blocks of one more sequence, which zero the padding's output.
#pragma once

#include "delta/steps/rounding.h"
#include "delta/steps/staging.cuh"

namespace delta::steps {

template <class Element, class Tile, class Gate, class Args>
struct Block : Work<Element, Tile, Args> {
  using Base = Work<Element, Tile, Args>;
  using Base::p, Base::tile, Base::head, Base::rows_in, Base::output_of, Base::write_output;
  using Row = typename Tile::Row;
  using Staged = StagedStep<Tile, Gate>;
  static constexpr int kRows = Tile::kRows, kBlockRows = kRows * kPassRows;
  using Rows = Row[kRows];

  struct Storage {
    Staged steps[kStagedSteps];
  };

  struct TreeStorage : Storage {
    SharedRow<Tile> initial[kBlockRows];
  };

  static_assert(sizeof(Storage) <= staged_bytes(Tile::kColumns * kRowLanes));

  int sequence, first_row, group;

  DEVICE int passes() const { return Tile::kHasPasses ? p.passes : 1; }

  DEVICE SharedRow<Tile>& initial(int row) const {
    return ptx::shared_element(ptx::shared_memory<TreeStorage>().initial, group * kRows + row);
  }

  DEVICE void zero_outputs(int batch, int begin, int end) const {
    const int thread = ptx::thread_index();
    if (thread >= passes() * kBlockRows) return;
#pragma unroll 1
    for (int token = begin; token < end; ++token) {
      write_output(output_of(batch, token), first_row + thread, 0.0f);
    }
  }

  // `top` is the first of the lane's rows, here and below.
  DEVICE void store(const Rows& rows, int top, char* target, const Pool& pool, int position) const {
    target = ptx::in_global_memory(target) + top * Tile::row_stride(pool);
    const auto store_each = [&](auto round) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        Row row = rows[i];
        round(row, head * p.args.value_dim + top + i);
        tile.store(row, target + i * Tile::row_stride(pool), pool);
      }
    };
    if (!Tile::kMayRound || !p.args.seeds.present) return store_each([](Row&, uint32_t) {});
    const Rounding rounding(integer_at(p.args.seeds, sequence, 0), position, pool.dtype);
    store_each([&](Row& row, uint32_t index) {
#pragma unroll
      for (int i = 0; i < Tile::kColumns; ++i) {
        row.at[i] = ptx::from_bits(rounding(ptx::to_bits(row.at[i]), index, tile.column(i)));
      }
    });
  }

  // Returns the output of row `lane % kRows`.
  DEVICE float take(Rows& rows, int top, const Staged& step) const {
    const StepFactors factors = step.factors;
    if (ptx::ballot(factors.start != Start::kContinues)) {
      if (ptx::ballot(factors.start == Start::kTakesNone)) return 0.0f;
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        rows[i] = factors.start == Start::kErases ? Row{} : initial(i).read(tile.lane);
      }
    }
    Gate::decay(rows, step.gate, tile.lane);
    float sums[kRows];
    const auto dot_rows = [&](const Row& key) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) sums[i] = rows[i].partial_dot(key);
      return sum_rows(sums);
    };
    const Row k = step.k.read(tile.lane);
    const float value = step.values[top + tile.lane % kRows];
    const float own = update_for(value, dot_rows(k), factors.k_scale, factors.beta);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const float update = ptx::shuffle_within<kRowLanes>(own, i);
#pragma unroll
      for (int j = 0; j < Tile::kColumns; ++j) {
        rows[i].at[j] = ptx::multiply_add(update, k.at[j], rows[i].at[j]);
      }
    }
    return factors.q_scale * dot_rows(step.q.read(tile.lane));
  }

  DEVICE void take_staged(Rows& rows, int top, int count) const {
#pragma unroll 1
    for (int nth = 0; nth < count; ++nth) {
      const Staged& step = ptx::shared_element(ptx::shared_memory<Storage>().steps, nth);
      const float output = take(rows, top, step);
      const StepTargets targets = step.targets;
      if (ptx::ballot(targets.kept)) store(rows, top, targets.kept, p.kept, step.position);
      if (targets.output && tile.lane < kRows)
        write_output(targets.output, top + tile.lane, output);
    }
  }

  // Hands out the next steps, and returns how many.
  DEVICE int deal(Drafts<Args>& drafts, Step& own) const {
    int dealt = 0;
    own = {};
    if (p.args.parents.present) {
#pragma unroll 1
      for (; dealt < kStagedSteps && !drafts.done(); ++dealt) {
        const Step step = drafts.next();
        if (dealt == group) own = step;
      }
    } else {
      dealt = lesser(kStagedSteps, drafts.length - drafts.position);
      if (group < dealt) own = drafts.at(drafts.position + group);
      drafts.position += dealt;
    }
    return ptx::shuffle(dealt, 0);
  }

  DEVICE void run() const {
    const Args& args = p.args;
    if (sequence == p.sequences) {
      zero_outputs(0, 0, start_of(args, 0));
      return zero_outputs(0, start_of(args, sequence), args.tokens);
    }
    const Place<Args> place(args, sequence);
    Drafts<Args> drafts(args, sequence, place.length);
    if (ptx::ballot(place.length == 0)) return;
    Storage& shared = ptx::shared_memory<Storage>();
    Step own;
    int dealt = deal(drafts, own);
    auto stage = this->template fetch<Gate>(place, own);
    ptx::sync_warp();  // Or the loads above are moved below the branch.
    if (ptx::ballot(place.read_slot < 0)) {
      return zero_outputs(place.batch, place.first, place.first + place.length);
    }

    typename Tile::Stored stored[kRows];
    const auto fetch_state = [&](int top) {
      issue_together(p.one, [&] {
        char* const source = ptx::in_global_memory(rows_in(p.pool)) +
                             place.read_slot * p.pool.slot_stride + top * Tile::row_stride(p.pool);
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          tile.fetch(stored[i], source + i * Tile::row_stride(p.pool), p.pool);
        }
      });
    };
    int top = first_row + group * kRows;
    fetch_state(top);
    const int final_slot = place.final_slot();
    if (ptx::ballot(group < dealt)) stage(ptx::shared_element(shared.steps, group));
    ptx::sync_block();
    const bool fits = ptx::ballot(drafts.done());
    bool staged = true;

#pragma unroll 1
    for (int left = passes(); left > 0; --left, top += kBlockRows) {
      Rows rows;
#pragma unroll
      for (int i = 0; i < kRows; ++i) Tile::widen(rows[i], stored[i]);
      if (left > 1) fetch_state(top + kBlockRows);
      if (args.parents.present) {
#pragma unroll
        for (int i = 0; i < kRows; ++i) initial(i).write(rows[i], tile.lane);
      }
      do {
        if (!staged) {
          ptx::sync_block();
          dealt = deal(drafts, own);
          this->template fetch<Gate>(place, own)(ptx::shared_element(shared.steps, group));
          ptx::sync_block();
        }
        take_staged(rows, top, dealt);
        staged = fits;
      } while (ptx::ballot(!drafts.done()));
      if (!fits) drafts.rewind();
      if (ptx::ballot(final_slot < 0)) continue;
      store(rows, top, rows_in(p.pool) + final_slot * p.pool.slot_stride, p.pool, drafts.count - 1);
    }
  }
};

template <class Element, class Tile, class Gate, class Args>
DEVICE void take_steps(const BasicParameters<Args>& p) {
  const uint32_t block = ptx::block_index(), unit = divide(block, p.by_parts);
  const int sequence = divide(unit, p.by_heads), head = unit - sequence * p.args.heads;
  const int first_row = (block - unit * p.parts) * p.passes * Tile::kRows * kPassRows;
  const uint32_t thread = ptx::thread_index();
  Tile tile;
  tile.lane = thread % kRowLanes, tile.columns = static_cast<uint32_t>(p.args.key_dim) / kRowLanes;
  const int group = thread / kRowLanes;
  Block<Element, Tile, Gate, Args>{{p, tile, head}, sequence, first_row, group}.run();
}

}  // namespace delta::steps
