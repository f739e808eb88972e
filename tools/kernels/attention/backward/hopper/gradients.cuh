// A warpgroup's 64 kept rows of each job. A and B are the kept and the streamed operands. Step n:
//
//   S(n) = A1 B1(n)^T      P(n) = weights of S(n), under the product for dP(n)
//   dP(n) = A2 B2(n)^T     dS(n) = P(n) * (dP(n) - delta)
//   dA2 += P(n) B2(n)      dA1 += dS(n) B1(n)
//
// A pass leaves out what it does not need. One turn at the tensor cores starts the sums of step n
// and the two products of step n + 1.
#pragma once

#include "attention/backward/hopper/query_sums.cuh"
#include "attention/backward/hopper/terms.cuh"

namespace attention {

template <class Element, class P>
struct Gradients {
  static constexpr int kColumns = P::kColumns, kBlocks = kColumns / 16;
  static constexpr bool kDrains = P::kAddsToQueries && kColumns > 64;  // see with_dq

  SharedStorage<P>& shared;
  const Call& call;
  const int group;
  const int warp;  // of the group
  const Turns<kGroups, P::kTakeTurns> turns;

  uint32_t job = 0, n = 0;
  KeptRows<kHeadDim, (P::kInRegisters > 0)> first_rows;
  KeptRows<kValueDim, (P::kInRegisters > 1)> second_rows;
  int band_first, band_end, band_rows = kBandRows;
  StepTerms<P> terms{shared};
  Fragment p[kBlocks], ds[kBlocks];
  float s[kColumns / 2] = {}, dp[kColumns / 2] = {};
  float first_sums[kHeadDim / 2] = {}, second_sums[kValueDim / 2] = {};

  QuerySums<Element, P> queries{shared, call, group, warp};

  DEVICE Gradients(SharedStorage<P>& shared, const Call& call, int group, int warp)
      : shared(shared), call(call), group(group), warp(warp), turns{group} {}

  DEVICE const Band& band() const {
    return ptx::shared_element(shared.job(job).bands, 4 * group + warp);
  }

  // Without `opaque`, each descriptor keeps a register.
  DEVICE const Tile* kept(int which) const { return shared.kept(ptx::opaque(group), which); }

  // Or the old values keep their registers until the product that ignores them.
  DEVICE static void forget(float (&sums)[kColumns / 2]) {
#pragma unroll
    for (float& sum : sums) sum = 0;
  }

  DEVICE void start_scores(uint32_t step) {
    shared.barriers.first.loaded.wait(step);
    if (kDrains || !P::kAddsToQueries) forget(s);
    first_rows.template start_abt<Element>(s, kept(0), shared.first[step % P::kFirstStages]);
  }

  DEVICE void start_slopes() {
    terms.fetch_shifts(n);
    if constexpr (P::kMakesFirst) {
      shared.barriers.second.loaded.wait(n);
      forget(dp);
      second_rows.template start_abt<Element>(dp, kept(1), shared.second[n % P::kSecondStages]);
    }
  }

  // Turns the scores into weights, and waits for dP.
  DEVICE void weigh(const Steps<P>& steps) {
    hopper::finish<P::kMakesFirst>(s);
    mask(s, band_first - steps.column, band_end - steps.column, steps.columns - steps.column,
         band_rows);
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) {
      s[i] = weight_of(s[i], call.scale_log2, terms.shift(n, i));
    }
    if constexpr (P::kMakesFirst) terms.fetch_deltas(n);
    ptx::pin(s);
    if constexpr (P::kMakesFirst) {
      // The branch of this wait, which is over, keeps ptxas from waiting for dP any earlier.
      shared.barriers.claimed.wait(job);
      hopper::finish(dp);
      if (!P::kMakesSecond) shared.barriers.second.used.arrive_warp(n);
    }
  }

  // At the end of a step, since ptxas would move it from the start into the turn.
  DEVICE void round_operands() {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      if constexpr (P::kMakesFirst) {
        float slopes[8];
#pragma unroll
        for (int i = 8 * block; i < 8 * block + 8; ++i) {
          slopes[i % 8] = s[i] * (dp[i] - terms.delta(n, i));
        }
        pack_fragment<Element>(ds[block], slopes, 0);
      }
      if constexpr (P::kMakesSecond) pack_fragment<Element>(p[block], s, block);
    }
    if constexpr (P::kMakesFirst) hopper::pin(ds);
    if constexpr (P::kMakesSecond) hopper::pin(p);
  }

  DEVICE void start_sums(bool add) {
    if constexpr (P::kMakesSecond) {
      if (!P::kMakesFirst) shared.barriers.second.loaded.wait(n);
      start_ab<Element>(second_sums, p, shared.second[n % P::kSecondStages], add);
    }
    if constexpr (P::kMakesFirst) {
      start_ab<Element>(first_sums, ds, shared.first[n % P::kFirstStages], add);
    }
  }

  template <int kLater>
  DEVICE void finish_sums() {
    if constexpr (P::kMakesSecond) hopper::finish<kLater>(second_sums);
    if constexpr (P::kMakesFirst) hopper::finish<kLater>(first_sums);
    shared.barriers.first.used.arrive_warp(n);
    if (P::kMakesSecond) shared.barriers.second.used.arrive_warp(n);
    ++n;
  }

  // Starts the sums of step n. In one pass, it meanwhile makes dQ(n - 1).
  DEVICE void begin_turn(bool add) {
    turns.await();
    if constexpr (P::kAddsToQueries) {
      with_dq([&](float (&dq)[32]) {
        queries.start(dq, n);
        start_sums(add);
        queries.store_slopes(ds, n);
        hopper::finish<2>(dq);
        queries.stage(dq);
      });
    } else {
      start_sums(add);
    }
  }

  // ptxas finds room for dQ only in the registers of the scores. Where those are wider, it needs a
  // moment with no product running before it gives them back.
  template <class Use>
  DEVICE void with_dq(Use use) {
    if constexpr (kDrains) {
      float dq[32];
#pragma unroll
      for (int i = 0; i < 32; ++i) dq[i] = s[i];
      use(dq);
    } else {
      use(s);
    }
  }

  DEVICE void release_kept() const {
    if constexpr (P::kAddsToQueries) {
      for (Stream<1>& rows : shared.barriers.kept) rows.used.arrive_warp(job);
    } else {
      shared.barriers.kept[group].used.arrive_warp(job);
    }
  }

  // No product may be running where the loop turns round, or ptxas serialises them all.
  DEVICE void run_job(Steps<P> steps) {
    if constexpr (!P::kKeepsKeys) load_terms(terms.of_rows, call, band());
    band_first = ptx::shuffle(band().first, 0);
    band_end = ptx::shuffle(band().end, 0);
    if constexpr (P::kAddsToQueries) {
      // Keys that do not exist have scores of 0, whose weights may overflow and would reach dQ.
      band_rows = ptx::shuffle(band().rows, 0);
      queries.begin(shared.job(job));
    }
    shared.barriers.kept[group].loaded.wait(job);
    if (P::kAddsToQueries) shared.barriers.kept[1 - group].loaded.wait(job);
    first_rows.take(kept(0), warp);
    if (P::kMakesFirst) second_rows.take(kept(1), warp);

    turns.await();
    start_scores(n);
    start_slopes();
    turns.pass();
    weigh(steps);
    round_operands();
    if (P::kInRegisters == 2) release_kept();
    bool add = false;
    for (; !steps.last(); add = true) {
      begin_turn(add);
      if constexpr (kDrains) {
        finish_sums<0>();
        start_scores(n);
      } else {
        start_scores(n + 1);
        if constexpr (P::kAddsToQueries) queries.end_step(steps, n);
        finish_sums<1>();
      }
      start_slopes();
      turns.pass();
      if constexpr (kDrains) queries.end_step(steps, n - 1);
      steps.advance();
      weigh(steps);
      round_operands();
    }
    if (P::kInRegisters < 2 && !P::kAddsToQueries) release_kept();
    begin_turn(add);
    turns.pass();
    if constexpr (P::kAddsToQueries) queries.end_step(steps, n);
    finish_sums<0>();
    if constexpr (P::kAddsToQueries) {
      with_dq([&](float (&dq)[32]) {
        queries.start(dq, n);
        hopper::finish(dq);
        release_kept();
        queries.stage(dq);
      });
      queries.send();
    }
    P::template store<Element>(first_sums, second_sums, call, band(), steps.columns);
  }

  DEVICE void run() {
    turns.open();
    for (;; ++job) {
      shared.barriers.claimed.wait(job);
      const Steps<P> steps(shared.job(job));
      if (steps.columns == kNoJob) break;
      run_job(steps);
    }
    turns.close();
    if (P::kAddsToQueries) ptx::tma_wait_stores();
  }
};

}  // namespace attention
