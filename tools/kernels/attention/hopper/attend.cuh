// A warpgroup's strip of each job. For each block n of keys:
//
//   S(n) = Q K(n)^T                  tensor cores
//   O   += P(n - 1) V(n - 1)         tensor cores, while this warpgroup computes
//   P(n) = softmax weights of S(n)
//
// The warpgroups take turns to start their two products, so that each one's softmax also runs
// under the others' products. The pipeline does not drain between jobs: block n - 1 may be the
// last of one, and block n the first of the next.
#pragma once

#include "attention/hopper/shared.cuh"
#include "attention/output.cuh"

namespace attention {

template <class Element>
struct Attender {
  SharedStorage& shared;
  const Call& call;
  const int group;
  const int warp;  // of the group
  const Turns<kStrips, variant::kTakeTurns> turns;

  uint32_t job = 0, n = 0;
  bool continues = false;      // p is not the first block of its job
  int key = 0, keys;           // where block n starts in its job, and the job's count
  int inner_begin, inner_end;  // Blocks within these keys are inner.
  Softmax softmax;
  KeptRows<kHeadDim, variant::kQueriesInRegisters> q;
  Fragment p[kKeys / 16] = {};
  float s[kKeys / 2] = {}, o[kValueDim / 2] = {};

  DEVICE Attender(SharedStorage& shared, const Call& call, int group, int warp)
      : shared(shared), call(call), group(group), warp(warp), turns{group} {}

  DEVICE void start_scores() {
    const Tile* queries = shared.q[ptx::opaque(group)];  // or each descriptor keeps a register
    q.template start_abt<Element>(s, queries, shared.k[n % kStages]);
  }

  DEVICE void start_sums(uint32_t block) {
    shared.values.loaded.wait(block);
    start_ab<Element>(o, p, shared.v[block % kStages], continues);
  }

  DEVICE const Band& band(uint32_t number) const {
    return ptx::shared_element(shared.job(number).bands, 4 * group + warp);
  }

  // Returns false if there is no such job. The shuffles keep the counts in uniform registers.
  DEVICE bool begin_job() {
    shared.claimed.wait(job);
    const Job<kBands>& own = shared.job(job);
    const int columns = own.columns, clear[] = {own.clear_begin, own.clear_end};
    keys = ptx::shuffle(columns, 0);
    inner_begin = greater(ptx::shuffle(clear[0], 0), 1);
    inner_end = lesser(ptx::shuffle(clear[1], 0), keys - 1);
    if (keys == kNoJob) return false;
    key = 0;
    shared.queries[group].loaded.wait(job);
    q.take(shared.q[group], warp);
    return true;
  }

  // Takes block n, and returns false if no other follows. An inner block is neither the first nor
  // the last of its job, and needs no mask. No product may be running on return, or ptxas
  // serialises them all.
  template <bool kInner>
  DEVICE bool advance() {
    const bool first = !kInner && key == 0, last = !kInner && key + kKeys >= keys;
    ptx::pin(o);
    hopper::pin(p);
    turns.await();
    start_scores();
    start_sums(kInner || n > 0 ? n - 1 : 0);  // Nothing reads the sums before block 0.
    turns.pass();
    const int first_key = kInner ? 0 : band(job).first, end_key = kInner ? 0 : band(job).end;
    hopper::finish<1>(s);
    shared.keys.used.arrive_warp(n);
    if (variant::kQueriesInRegisters ? first : last) shared.queries[group].used.arrive_warp(job);

    Total totals[2] = {};
    Destination done{};
    float factors[2];
    if (first && n > 0) {
      done = {shared.job(job - 1), band(job - 1)};
      softmax.close(totals);
      softmax = {};
    }
    if (!kInner) mask(s, first_key - key, end_key - key, keys - key);
    const bool shifted = softmax.template weigh<kInner>(s, call.scale_log2, factors);
    ptx::pin(s);
    // The branch of a wait keeps ptxas from waiting for O ahead of the exponentials. With two
    // stages the next keys may still be on their way, so that takes a wait that is already over.
    constexpr bool kAwaitKeysEarly = kInner && kStages > 2;
    if (kAwaitKeysEarly) shared.keys.loaded.wait(n + 1);
    else shared.claimed.wait(job);

    hopper::finish(o);
    if (kInner || n > 0) shared.values.used.arrive_warp(n - 1);
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) pack_fragment<Element>(p[step], s, step);
    hopper::pin(p);
    if (!first && shifted) scale_rows(o, factors);
    ptx::pin(o);
    if (first && n > 0) store_band<Element>(o, totals, call, done);

    continues = !first;
    key += kKeys;
    if (last) {
      ++job;
      if (!begin_job()) return false;
    }
    ++n;
    if (!kAwaitKeysEarly) shared.keys.loaded.wait(n);
    return true;
  }

  DEVICE void run() {
    if (!begin_job()) return;
    turns.open();
    shared.keys.loaded.wait(0);

    while (advance<false>()) {
      if (key < inner_begin) continue;
      while (key + kKeys <= inner_end) advance<true>();
    }

    start_sums(n);
    Total totals[2];
    softmax.close(totals);
    hopper::finish(o);
    ptx::allow_next_kernel();
    store_band<Element>(o, totals, call, {shared.job(job - 1), band(job - 1)});
    turns.close();
  }
};

}  // namespace attention
