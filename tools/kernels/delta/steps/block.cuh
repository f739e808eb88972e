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
    int read_slot, final_slot;  // Registers are short.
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
    if (thread >= passes() * kBlockRows || !p.args.output.present) return;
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
      index = ptx::opaque(index);
#pragma unroll
      for (int i = 0; i < Tile::kColumns; ++i) {
        row.at[i] = ptx::from_bits(rounding(ptx::to_bits(row.at[i]), index, tile.column(i)));
      }
    });
  }

  // Returns the sum for row `lane % kRows`.
  DEVICE float dot_rows(const Rows& rows, const Row& key) const {
    float sums[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) sums[i] = rows[i].partial_dot(key);
    return sum_rows(sums);
  }

  DEVICE void take(Rows& rows, int top, const Staged& step) const {
    Gate::decay(rows, step.gate, tile.lane);
    const Row k = step.k.read(tile.lane);
    const float value = step.values[top + tile.lane % kRows];
    const float own = update_for(value, dot_rows(rows, k), step.factors.k_scale, step.factors.beta);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const float update = ptx::shuffle_within<kRowLanes>(own, i);
#pragma unroll
      for (int j = 0; j < Tile::kColumns; ++j) {
        rows[i].at[j] = ptx::multiply_add(update, k.at[j], rows[i].at[j]);
      }
    }
  }

  DEVICE void take_staged(Rows& rows, int top, int count) const {
    // One vote finds every step's duties: bit nth of byte `duty`.
    static_assert(kStagedSteps == 8);
    const Staged* steps = ptx::shared_memory<Storage>().steps;
    const int lane = lane_index();
    const uint32_t own = lane % 8 < count ? ptx::shared_element(steps, lane % 8).factors.duties : 0;
    uint32_t duties = ptx::ballot(own >> lane / 8 & 1);
#pragma unroll 1
    for (int nth = 0; nth < count; ++nth, duties >>= 1) {
      const Staged& step = ptx::shared_element(steps, nth);
      const auto has = [&](Duty duty) { return duties & 1u << 8 * duty; };
      if (has(kResets)) {
        const bool erases = ptx::ballot(step.factors.duties & 1 << kErases);
#pragma unroll
        for (int i = 0; i < kRows; ++i) rows[i] = erases ? Row{} : initial(i).read(tile.lane);
      }
      if (has(kTakes)) take(rows, top, step);
      if (has(kKeeps)) store(rows, top, step.targets.kept, p.kept, step.position);
      if (!has(kOutputs)) continue;
      const float output = step.factors.q_scale * dot_rows(rows, step.q.read(tile.lane));
      if (tile.lane < kRows)
        write_output(step.targets.output, top + tile.lane, has(kTakes) ? output : 0.0f);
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
    if (ptx::ballot(place.read_slot < 0)) {
      return zero_outputs(place.batch, place.first, place.first + place.length);
    }

    typename Tile::Stored stored[kRows];
    const auto fetch_state = [&](int slot, int top) {
      char* const source = ptx::in_global_memory(rows_in(p.pool)) + slot * p.pool.slot_stride +
                           top * Tile::row_stride(p.pool);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        tile.fetch(stored[i], source + i * Tile::row_stride(p.pool), p.pool);
      }
    };
    int top = first_row + group * kRows;
    fetch_state(place.read_slot, top);
    const auto stage = [&](const Place<Args>& from) {
      if (!ptx::ballot(group < dealt)) return;
      Base::stage(ptx::shared_element(shared.steps, group), from, own);
    };
    stage(place);
    if (ptx::thread_index() == kBlockThreads - 1) {
      shared.read_slot = place.read_slot, shared.final_slot = place.final_slot();
    }
    ptx::sync_block();
    const bool fits = ptx::ballot(drafts.done());
    bool staged = true;

#pragma unroll 1
    for (int left = passes(); left > 0; --left, top += kBlockRows) {
      Rows rows;
#pragma unroll
      for (int i = 0; i < kRows; ++i) Tile::widen(rows[i], stored[i]);
      if (left > 1) fetch_state(shared.read_slot, top + kBlockRows);
      if (args.parents.present) {
#pragma unroll
        for (int i = 0; i < kRows; ++i) initial(i).write(rows[i], tile.lane);
      }
      do {
        if (!staged) {
          ptx::sync_block();
          dealt = deal(drafts, own);
          stage({args, static_cast<int>(ptx::opaque(sequence))});  // Keeping `place` would spill.
          ptx::sync_block();
        }
        take_staged(rows, top, dealt);
        staged = fits;
      } while (ptx::ballot(!drafts.done()));
      if (!fits) drafts.rewind();
      const int final_slot = shared.final_slot;
      if (ptx::ballot(final_slot < 0)) continue;
      char* const target = rows_in(p.pool) + final_slot * p.pool.slot_stride;
      store(rows, top, target, p.pool, drafts.count - 1);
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
