// A pass's tiles, and its shared memory. Jobs and steps are numbered in the order that the block
// works on them.
#pragma once

#include "attention/backward/hopper/parameters.h"
#include "attention/backward/pass.cuh"
#include "attention/hopper/panels.cuh"

namespace attention {

using variant::kHeadDim, variant::kValueDim;

template <int kMakes>
struct TiledPass : Pass<kMakes> {
  using Pass<kMakes>::kKeepsKeys;
  static constexpr bool kAddsToQueries = kMakes == (kGradQ | kGradK | kGradV);
  static constexpr int kColumns = kKeepsKeys ? variant::kQueriesInStep : variant::kKeysInStep;
  // How many of the two kept operands are in registers. In one pass, K is a right operand too.
  static constexpr int kInRegisters = kAddsToQueries ? 0
                                      : kKeepsKeys   ? variant::kKeysInRegisters
                                                     : variant::kQueriesInRegisters;

  static constexpr int kFirstTiles = kHeadDim / 64, kSecondTiles = kValueDim / 64;
  static constexpr int kKeptTiles = kFirstTiles + (Pass<kMakes>::kMakesFirst ? kSecondTiles : 0);
  static constexpr int kSlopeTiles = kAddsToQueries ? 2 * kGroups * kColumns / 64 : 0;
  static constexpr int kSumTiles = kAddsToQueries ? 2 * kGroups : 0;

  // The streams get the tiles that are left, and the first operand is needed for longer. The terms
  // of more than 64 queries do not fit in what whole tiles leave over.
  static constexpr int kFixedTiles =
      kGroups * kKeptTiles + kSlopeTiles + kSumTiles + (kKeepsKeys && kColumns > 64);
  static constexpr int kSpare = (kSharedBytes / sizeof(Tile) - kFixedTiles) / (kColumns / 64);
  static constexpr int kPairs = kSpare / (kFirstTiles + kSecondTiles);
  static constexpr int kSecondStages = kPairs < 3 ? kPairs : 3;
  static constexpr int kFirstStages =
      kSecondStages + (kPairs < 3 && kSpare % (kFirstTiles + kSecondTiles) >= kFirstTiles);
  // Turns would leave a single buffer too little time to be filled.
  static constexpr bool kTakeTurns = kKeepsKeys || kSecondStages > 1;
  // A job has at least one step, so no role is further behind the one that claims them, and a job's
  // slot needs no barrier to say that it is free.
  static constexpr int kJobDepth = kFirstStages + 2;

  DEVICE static const Maps& maps(const Parameters& parameters) {
    return kKeepsKeys ? parameters.of_keys : parameters.of_queries;
  }
};

// The terms of a step's queries.
template <int kColumns>
struct ColumnTerms {
  ColumnVector shifts[kColumns / 64], deltas[kColumns / 64];
};

template <class P>
struct SharedStorage {
  // Each warpgroup's first operand and second. In one pass dS follows, as
  // [step % 2][queries][keys], and then the staged sums.
  Tile tiles[kGroups * P::kKeptTiles + P::kSlopeTiles + P::kSumTiles];
  Panel<P::kColumns> first[P::kFirstStages][P::kFirstTiles];
  Panel<P::kColumns> second[P::kSecondStages][P::kSecondTiles];
  ColumnTerms<P::kKeepsKeys ? P::kColumns : 64> terms[P::kKeepsKeys ? P::kFirstStages : 1];
  Job<kBands> job_slots[P::kJobDepth];

  struct Barriers {
    Ring<P::kJobDepth> claimed;
    Stream<1> kept[kGroups];
    Stream<P::kFirstStages> first;  // with the terms
    Stream<P::kSecondStages> second;
    Ring<2> slopes_stored;
  } barriers;

  DEVICE Tile* kept(int group, int which) {
    return &ptx::shared_element(tiles, group * P::kKeptTiles + which * P::kFirstTiles);
  }

  // Those of the queries from 64 * block on.
  DEVICE Tile* slopes(uint32_t step, int block) {
    const int first_tile = kGroups * P::kKeptTiles + step % 2 * (P::kSlopeTiles / 2);
    return &ptx::shared_element(tiles, first_tile + kGroups * block);
  }

  // A band's 16 x 64 sums for dQ.
  DEVICE Float4* staged(int band) {
    auto* first = reinterpret_cast<Float4*>(tiles + kGroups * P::kKeptTiles + P::kSlopeTiles);
    return &ptx::shared_element(first, band * kBandRows * kSumColumns / 4);
  }

  DEVICE Job<kBands>& job(uint32_t number) {
    return ptx::shared_element(job_slots, number % P::kJobDepth);
  }

  DEVICE void init_barriers() {
    barriers.claimed.init(kWarpArrivals);
    for (Stream<1>& rows : barriers.kept) {
      rows.loaded.init(P::kMakesFirst ? 2 : 1);
      rows.used.init((P::kAddsToQueries ? kBands : 4) * kWarpArrivals);
    }
    barriers.first.loaded.init(1 + P::kKeepsKeys * kWarpArrivals);
    barriers.second.loaded.init(1);
    barriers.first.used.init(kBands * kWarpArrivals);
    barriers.second.used.init(kBands * kWarpArrivals);
    barriers.slopes_stored.init(kBands * kWarpArrivals);
  }

  // The next pass lays its memory out anew.
  DEVICE void retire_barriers() {
    auto* all = reinterpret_cast<ptx::Barrier*>(&barriers);
    for (uint32_t i = 0; i < sizeof(Barriers) / sizeof(ptx::Barrier); ++i) ptx::invalidate(all[i]);
  }
};

}  // namespace attention
