// Generated from tools/kernels/kda/backward/cuda/paths.cuh. Do not edit.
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

using windows::kKeys, windows::kQueries;

// Of a block's queries, erasers and keys. The erasers are negated.
template <class Each>
struct Roles {
  Each queries, erasers, keys;
};

DEVICE Patch operator*(const Patch& a, const Patch& b) {
  return Patch::of([&](int c, int n) { return a.at(c, n) * b.at(c, n); });
}

DEVICE void add_scaled(Roles<Patch>& found, const Roles<Patch>& sums, const Patch& of_sinks,
                       const Patch& of_sources) {
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    found.queries.all[i] += of_sinks.all[i] * sums.queries.all[i];
    found.erasers.all[i] += of_sinks.all[i] * sums.erasers.all[i];
    found.keys.all[i] += of_sources.all[i] * sums.keys.all[i];
  }
}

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

// What both ways work on.
struct Sweep {
  const View& view;
  windows::Gradients& sums;
  Logs& logs;
  Rounded keys[kBlocks];
  float strides[kBlocks + 1][2];  // the decay to a block's keys from the boundary before

  DEVICE void decay(Patch& patch, int stride) const {
    patch = Patch::of([&](int c, int n) { return patch.at(c, n) * strides[stride][c]; });
  }

  // Carries `sum` from S's boundary through `blocks` blocks, and adds their keys' paths so far.
  DEVICE float with_keys(float sum, int c, int blocks) {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      if (block >= blocks) continue;
      sum *= strides[block][c];
      for (int n = 0; n < 4; ++n) sum += keys[block].at(c, n) * sums.keys[block].at(c, n);
      if (c == 1) keys[block].forget(view.hidden_zero());
    }
    return sum;
  }
};

// From the last block to the first. Afterwards `logs.own` holds its gradient.
// `sources` are the keys' factors with 0 for the last token, whose paths pass no gate.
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
#pragma unroll
  for (int block = kBlocks - 1; block >= 0; --block) {
    const Patch erase = erase_gates.take(block);
    Roles<Patch> given = {view.scaled(kQueries, block), {}, view.scaled(kKeys, block)};
    given.erasers = Patch::of([&](int c, int n) { return -given.keys.at(c, n) * erase.at(c, n); });
    const Patch of_sinks = way.of_sinks(block);
    Roles<Rounded> operands;
    operands.queries.take(given.queries * of_sinks);
    operands.erasers.take(given.erasers * of_sinks);
    way.enter(block, operands);

    const int reach = block + Way::kTakesOwnBlock;
#pragma unroll
    for (int column = 0; column < kBlocks; ++column) {
      if (column >= reach) continue;
      way.decay(sums.queries[block], column), way.decay(sums.erasers[block], column);
      way.decay(sums.keys[column], reach);
      operands.keys = way.keys[column];
      add_pairs(view, block, column, operands, sums.queries[block], sums.erasers[block],
                sums.keys[column], [](portable::Operand pairs) { return pairs; });
    }

    const Float4 own = view.in_block(view.shared.diagonals[kQueries], block);
    Roles<Patch> found = {
        Patch::of([&](int c, int n) { return own.of[n] * given.keys.at(c, n); }),
        {},
        Patch::of([&](int c, int n) { return own.of[n] * given.queries.at(c, n); })};
    const Roles<Patch> reached = {sums.queries[block], sums.erasers[block], sums.keys[block]};
    add_scaled(found, reached, of_sinks, way.of_sources(block));
    operands.keys = way.keys[block];
    const Patch gates = way.leave(block, given, operands, reached, found);

    const float scale = view.problem.scale;
    // Made here: the compiler would put them off until they are stored, and spill their terms.
    logs.own[block] = Patch::of([&](int c, int n) {
      return ptx::from_bits(ptx::opaque(ptx::to_bits(scale * gates.at(c, n))));
    });
    for (int i = 0; i < 8; ++i) found.keys.all[i] -= erase.all[i] * found.erasers.all[i];
    windows::add_to_sums(view, kQueries, block, found.queries);
    windows::add_to_sums(view, kKeys, block, found.keys);
    erase_gates.store(
        block, [&](int c, int n) { return -scale * given.keys.at(c, n) * found.erasers.at(c, n); });
  }
}

// Of one number from each of the four lanes that have a channel.
class QuadSums {
 public:
  DEVICE QuadSums(float own, uint32_t quarter)
      : own_(own),
        beside_(ptx::shuffle_xor(own, 1)),
        across_(ptx::shuffle_xor(own + beside_, 2)),
        quarter_(quarter) {}

  DEVICE float all() const { return own_ + beside_ + across_; }
  DEVICE float before() const {
    return (quarter_ % 2 ? beside_ : 0.0f) + (quarter_ / 2 ? across_ : 0.0f);
  }
  DEVICE float after() const {
    return (quarter_ % 2 ? 0.0f : beside_) + (quarter_ / 2 ? 0.0f : across_);
  }

 private:
  float own_, beside_, across_;
  uint32_t quarter_;
};

// Adds to each of a lane's four tokens those after it.
DEVICE void sum_from(Patch& terms) {
#pragma unroll
  for (int i = 5; i >= 0; --i) terms.at(i % 2, i / 2) += terms.at(i % 2, i / 2 + 1);
}

}  // namespace kda::backward
