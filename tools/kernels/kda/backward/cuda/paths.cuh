// The gradients of a lane's channels, from the products over V.
//
// A path's decay is split into a factor for its source, one for its sink, and one for each boundary
// between the two. The paths of two blocks are then products of matrices. A `Way` places the
// boundaries, takes the paths within a block, and sums the paths through each gate: centred.cuh for
// gentle gates, and halved.cuh for any.
#pragma once

#include "delta/backward/windows/products.cuh"
#include "delta/backward/windows/sums.cuh"
#include "kda/backward/cuda/erase_gates.cuh"

namespace kda::backward {

using windows::kKeys, windows::kQueries, windows::QuadSums;

// Of a block's queries, erasers and keys. The erasers are negated.
template <class Each>
struct Roles {
  Each queries, erasers, keys;
};

// Some of a block's paths. They lack their factors on this block's side.
struct Reached {
  Roles<Patch> sums;
  Patch of_sinks, of_sources;

  DEVICE void add_to(Roles<Patch>& found) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      found.queries.all[i] += of_sinks.all[i] * sums.queries.all[i];
      found.erasers.all[i] += of_sinks.all[i] * sums.erasers.all[i];
      found.keys.all[i] += of_sources.all[i] * sums.keys.all[i];
    }
  }
};

// Adds the paths from one block's keys to a block's readers. `keep` may zero some of their pairs.
template <class Keep>
DEVICE void add_pairs(const View& view, int row, int column, const Roles<Rounded>& operands,
                      Patch& queries, Patch& erasers, Patch& keys, Keep keep) {
  const auto to_readers = [&](windows::Side side) {
    return keep(windows::load_pairs<false>(view.shared, view.lane(), side, row, column));
  };
  const auto to_keys = [&](windows::Side side) {
    return keep(windows::load_pairs<true>(view.shared, view.lane(), side, row, column));
  };
  operands.keys.add_to(queries, to_readers(kQueries));
  operands.keys.add_to(erasers, to_readers(kKeys));
  operands.queries.add_to(keys, to_keys(kQueries));
  operands.erasers.add_to(keys, to_keys(kKeys));
}

constexpr int kOwn = kBlocks - 1;

// What both ways work on. The sweep goes from the last block to the first, and moves all blocks up
// by a place after each. So the current one is at kOwn, and a loop can serve them all.
struct Sweep {
  const View& view;
  windows::Gradients& sums;
  Logs& logs;
  Rounded keys[kBlocks];
  float strides[kBlocks + 1][2];  // the decay to a block's keys from the boundary before

  DEVICE void decay(Patch& patch, int place) const {
    patch = Patch::of([&](int c, int n) { return patch.at(c, n) * strides[place][c]; });
  }

  // Carries `paths` on to a block's keys, and adds those from them so far.
  DEVICE void add_keys(float (&paths)[2], int place) {
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      paths[c] *= strides[place][c];
      for (int n = 0; n < 4; ++n) paths[c] += keys[place].at(c, n) * sums.keys[place].at(c, n);
    }
    keys[place].forget(view.step.hidden_zero());
  }

  DEVICE void move_up(const Patch& gradient) {
#pragma unroll
    for (int place = kBlocks; place > 0; --place) {
      for (int c = 0; c < 2; ++c) strides[place][c] = strides[place - 1][c];
      if (place == kBlocks) continue;
      sums.queries[place] = sums.queries[place - 1], sums.erasers[place] = sums.erasers[place - 1];
      sums.keys[place] = sums.keys[place - 1], keys[place] = keys[place - 1];
      logs.own[place] = logs.own[place - 1];
    }
    logs.own[0] = gradient;
  }
};

// Takes every path to a block's readers. That completes its keys too.
template <class Way>
DEVICE void finish_block(Way& way, EraseGates& erase_gates, int block) {
  const View& view = way.view;
  windows::Gradients& sums = way.sums;
  Roles<Patch> given = {view.scaled(kQueries, block), {}, view.scaled(kKeys, block)};
  given.erasers = erase_gates.erasers(block, given.keys);
  const Patch of_sinks = way.of_sinks();
  Roles<Rounded> operands;
  operands.queries.take(given.queries * of_sinks);
  operands.erasers.take(given.erasers * of_sinks);
  way.enter(block, operands);

  constexpr int kReach = kOwn + Way::kTakesOwnBlock;
#pragma unroll
  for (int place = 0; place < kReach; ++place) {
    const int column = block + place - kOwn;
    if (place < kOwn && column < 0) continue;
    way.decay(sums.queries[kOwn], place), way.decay(sums.erasers[kOwn], place);
    way.decay(sums.keys[place], kReach);
    operands.keys = way.keys[place];
    add_pairs(view, block, column, operands, sums.queries[kOwn], sums.erasers[kOwn],
              sums.keys[place], [](portable::Operand pairs) { return pairs; });
  }

  const Float4 own = view.in_block(view.shared.diagonals[kQueries], block);
  const Patch to_itself = Patch::of([&](int, int n) { return own.of[n]; });
  Roles<Patch> found = {to_itself * given.keys, {}, to_itself * given.queries};
  const Reached reached = {
      {sums.queries[kOwn], sums.erasers[kOwn], sums.keys[kOwn]}, of_sinks, way.of_sources(kOwn)};
  reached.add_to(found);
  operands.keys = way.keys[kOwn];
  const Patch gates = way.leave(block, given, operands, reached, found);
  // Made here: the compiler would put them off until they are stored, and spill their terms.
  const Patch gradient = Patch::of([&](int c, int n) {
    return ptx::from_bits(ptx::opaque(ptx::to_bits(view.problem.scale * gates.at(c, n))));
  });
  erase_gates.finish(block, given.keys, found.erasers, found.keys);
  windows::add_to_sums<1>(view, block, &found.queries, &found.keys);
  way.move_up(gradient);
}

// Afterwards `logs.own` holds its gradient. `sources` are the keys' factors with 0 for the last
// token, whose paths pass no gate.
template <class Way>
DEVICE void follow_paths(const View& view, windows::Gradients& sums, Logs& logs,
                         EraseGates& erase_gates, const windows::PerToken& sources) {
  Way way{{view, sums, logs}};
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) {
    way.prepare(block);
    way.keys[block].take(view.scaled(kKeys, block, sources) * way.of_sources(block));
  }
  way.begin();
#pragma unroll Way::kUnrolled
  for (int block = kBlocks - 1; block >= 0; --block) finish_block(way, erase_gates, block);
}

// Adds to each of a lane's four tokens those after it.
DEVICE void sum_from(Patch& terms) {
#pragma unroll
  for (int i = 5; i >= 0; --i) terms.at(i % 2, i / 2) += terms.at(i % 2, i / 2 + 1);
}

}  // namespace kda::backward
