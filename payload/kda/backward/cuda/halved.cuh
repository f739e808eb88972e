// Generated from tools/kernels/kda/backward/cuda/halved.cuh. Do not edit.
// The paths of any gates: see paths.cuh.
//
// The boundaries are the blocks' ends, so no factor exceeds 1. A block is halved twice, and each of
// its paths is split where the two tokens part. A lane takes those among its own four tokens. No
// path is added only to be taken off again, so a steep gate's gradient keeps all its digits.
#pragma once

#include "kda/backward/cuda/paths.cuh"

namespace kda::backward {

struct Halved : Sweep {
  static constexpr bool kTakesOwnBlock = false;
  static constexpr int kUnrolled = 1;  // Four copies would overflow the instruction cache.

  float state[2];    // the lane's part of <S, the state's gradient after the current block>
  float through[2];  // the paths through all of that block

  DEVICE void prepare(int block) {
    for (int c = 0; c < 2; ++c) strides[block][c] = ptx::exp2(logs.through(block, c, 3));
  }

  DEVICE Patch of_sources(int block) const {
    return logs.until(block, {logs.through(block, 0, 3), logs.through(block, 1, 3)});
  }
  DEVICE Patch of_sinks() const {
    return Patch::of([&](int c, int n) { return ptx::exp2(logs.own[kOwn].at(c, n)); });
  }

  DEVICE void begin() { state[0] = sums.through[0], state[1] = sums.through[1]; }

  DEVICE void enter(int block, const Roles<Rounded>& operands) {
    through[0] = state[0], through[1] = state[1];
#pragma unroll
    for (int place = 0; place < kOwn; ++place) {
      if (block + place >= kOwn) add_keys(through, place);
    }
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      through[c] = QuadSums(through[c]).all() * strides[kOwn][c];
      state[c] *= strides[kOwn][c];
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        state[c] += operands.queries.at(c, n) * sums.queries[kOwn].at(c, n);
        state[c] += operands.erasers.at(c, n) * sums.erasers[kOwn].at(c, n);
      }
    }
  }

  DEVICE Patch leave(int block, const Roles<Patch>& given, const Roles<Rounded>&,
                     const Reached& reached, Roles<Patch>& found) const {
    Patch gates = Patch::of([&](int c, int) { return through[c]; });
    add_through(gates, given, reached, 4);
#pragma unroll 1
    for (uint32_t lanes = 1; lanes < 4; lanes *= 2) add_halves(gates, block, given, found, lanes);
    add_own(gates, block, given, found);
    return gates;
  }

 private:
  // The paths that enter or leave a group of so many lanes' tokens.
  DEVICE void add_through(Patch& gates, const Roles<Patch>& given, const Reached& reached,
                          uint32_t lanes) const {
    const Roles<Patch>& sums = reached.sums;
    const Patch starting = reached.of_sources * given.keys * sums.keys;
    Patch ending = reached.of_sinks * Patch::of([&](int c, int n) {
                     return given.queries.at(c, n) * sums.queries.at(c, n) +
                            given.erasers.at(c, n) * sums.erasers.at(c, n);
                   });
    sum_from(ending);
#pragma unroll
    for (int c = 0; c < 2; ++c) {
      float started[5] = {};
      for (int n = 0; n < 4; ++n) started[n + 1] = started[n] + starting.at(c, n);
      float others = 0;
      if (lanes == 4) {
        others = QuadSums(ending.at(c, 0), view.quarter()).after() +
                 QuadSums(started[4], view.quarter()).before();
      } else {
        others = ptx::shuffle_xor(view.quarter() % 2 ? ending.at(c, 0) : started[4], 1);
        if (lanes == 1) others = 0;
      }
      for (int n = 0; n < 4; ++n) gates.at(c, n) += others + started[n] + ending.at(c, n);
    }
  }

  // The paths from so many lanes' tokens to as many that follow.
  DEVICE void add_halves(Patch& gates, int block, const Roles<Patch>& given, Roles<Patch>& found,
                         uint32_t lanes) const {
    const uint32_t lane = view.lane(), last = lanes == 1 ? lane & 2 : 1;
    const float points[] = {logs.through(kOwn, 0, last), logs.through(kOwn, 1, last)};
    const Patch factors = Patch::of([&](int c, int n) {
      return ptx::exp2(-ptx::magnitude(logs.own[kOwn].at(c, n) - points[c]));
    });
    Roles<Rounded> operands;
    operands.queries.take(given.queries * factors);
    operands.erasers.take(given.erasers * factors);
    operands.keys.take(given.keys * factors);
    Roles<Patch> sums = {};
    const bool parts_here = (lane / 8 ^ lane % 4) - lanes < lanes;
    add_pairs(view, block, block, operands, sums.queries, sums.erasers, sums.keys,
              [&](portable::Operand pairs) { return parts_here ? pairs : portable::Operand{}; });
    const Reached reached = {sums, factors, factors};
    reached.add_to(found);
    add_through(gates, given, reached, lanes & 3);
  }

  DEVICE void add_own(Patch& gates, int block, const Roles<Patch>& given,
                      Roles<Patch>& found) const {
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int t = i / 4, j = i % 4;
      if (j >= t) continue;
      const float by_query = windows::own_pair(view, kQueries, block, t, j);
      const float by_eraser = windows::own_pair(view, kKeys, block, t, j);
#pragma unroll
      for (int c = 0; c < 2; ++c) {
        const float decay = ptx::exp2(logs.own[kOwn].at(c, t) - logs.own[kOwn].at(c, j));
        const float key = decay * given.keys.at(c, j);
        const float read = by_query * given.queries.at(c, t) + by_eraser * given.erasers.at(c, t);
        found.queries.at(c, t) += by_query * key;
        found.erasers.at(c, t) += by_eraser * key;
        found.keys.at(c, j) += decay * read;
#pragma unroll
        for (int n = 1; n < 4; ++n) {
          if (j < n && n <= t) gates.at(c, n) += key * read;
        }
      }
    }
  }
};

}  // namespace kda::backward
