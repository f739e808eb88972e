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
#include "mma/sm90/product.cuh"

namespace attention {

template <class Element>
struct Attender {
  SharedStorage& shared;
  const Call<Args>& call;
  const int group;
  const int warp;  // of the group

  uint32_t job = 0, n = 0;
  bool opens = true;       // block n is the first of its job
  bool continues = false;  // p is not the first block of its job
  int visible, keys;       // of the strip and the job, from block n on
  Softmax softmax;
  Fragment q[kHeadDim / 16], p[kKeys / 16] = {};
  float s[kKeys / 2] = {}, o[kHeadDim / 2] = {};

  DEVICE Attender(SharedStorage& shared, const Call<Args>& call, int group, int warp)
      : shared(shared), call(call), group(group), warp(warp) {}

  // hopper::describe, for panels that are not the size of a Tile.
  DEVICE static uint64_t describe(const Panel* panels, int offset) {
    constexpr int kFurther = static_cast<int>(sizeof(Panel)) - static_cast<int>(sizeof(Tile));
    return hopper::describe(reinterpret_cast<const Tile*>(panels), offset + kFurther * (1 << 16));
  }

  DEVICE void start_scores() {
    const Panel* panels = shared.k[n % kStages];
    const Tile* queries = shared.q[ptx::opaque(group)];  // or each descriptor keeps a register
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kHeadDim / 16; ++step) {
      const uint64_t b = describe(panels, step / 4 * sizeof(Panel) + step % 4 * 32);
      if constexpr (variant::kQueriesInRegisters) {
        ptx::wgmma<Element, false>(s, q[step], b, step > 0);
      } else {
        ptx::wgmma<Element, false>(s, hopper::describe_columns(queries, step), b, step > 0);
      }
    }
    ptx::wgmma_commit();
  }

  DEVICE void start_sums(uint32_t block) {
    const Panel* panels = shared.v[block % kStages];
    shared.values.loaded.wait(block);
    ptx::wgmma_fence();
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) {
      ptx::wgmma<Element, true>(o, p[step], describe(panels, step * 16 * 128),
                                continues || step > 0);
    }
    ptx::wgmma_commit();
  }

  DEVICE void await_turn() const {
    if constexpr (variant::kTakeTurns) ptx::sync_threads(1 + group, 256);
  }

  DEVICE void pass_turn() const {
    if constexpr (variant::kTakeTurns)
      ptx::arrive_threads(group + 1 < kStrips ? group + 2 : 1, 256);
  }

  DEVICE const Strip& strip(uint32_t number) const { return shared.job(number).strips[group]; }

  // Returns false if there is no such job. The shuffles keep the counts in uniform registers.
  DEVICE bool begin_job() {
    shared.claimed.wait(job);
    keys = ptx::shuffle(shared.job(job).keys, 0);
    if (keys == kNoJob) return false;
    visible = ptx::shuffle(strip(job).visible, 0);
    shared.queries_loaded[group].wait(job);
    if constexpr (variant::kQueriesInRegisters) {
#pragma unroll
      for (int step = 0; step < kHeadDim / 16; ++step) {
        load_fragment(q[step], shared.q[group][step / 4], warp, step % 4);
      }
      hopper::pin(q);
    }
    return true;
  }

  // Takes block n, and returns false if no other follows. An inner block is neither the first nor
  // the last of its job, and needs no mask. No product may be running on return, or ptxas
  // serialises them all.
  template <bool kInner>
  DEVICE bool advance() {
    const bool first = !kInner && opens, last = !kInner && keys <= kKeys;
    ptx::pin(o);
    hopper::pin(p);
    await_turn();
    start_scores();
    start_sums(kInner || n > 0 ? n - 1 : 0);  // Nothing reads the sums before block 0.
    pass_turn();
    hopper::finish<1>(s);
    shared.keys.used.arrive_warp(n);
    if (variant::kQueriesInRegisters ? first : last) shared.queries_used[group].arrive_warp(job);

    float norms[2] = {}, factors[2];
    if (first && n > 0) {
      close_rows(norms, softmax, call.args, strip(job - 1), warp);
      softmax = {};
    }
    if (!kInner) mask(s, visible + 16 * warp, keys);
    const bool shifted = softmax.weigh(s, call.scale_log2, factors);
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
    if (first || shifted)
      scale_rows(o, {first ? norms[0] : factors[0], first ? norms[1] : factors[1]});
    ptx::pin(o);
    if (first && n > 0) store_rows<Element>(o, norms, call.args, strip(job - 1), warp);

    continues = !first;
    visible -= kKeys;
    keys -= kKeys;
    if (last) {
      ++job;
      if (!begin_job()) return false;
    }
    opens = last;
    ++n;
    if (!kAwaitKeysEarly) shared.keys.loaded.wait(n);
    return true;
  }

  DEVICE void run() {
    if (!begin_job()) return;
    if (group == kStrips - 1) pass_turn();
    shared.keys.loaded.wait(0);

    while (advance<false>()) {
      if (opens) continue;
      while (visible >= kKeys && keys > kKeys) advance<true>();
    }

    start_sums(n);
    float norms[2];
    close_rows(norms, softmax, call.args, strip(job - 1), warp);
    hopper::finish(o);
    scale_rows(o, norms);
    store_rows<Element>(o, norms, call.args, strip(job - 1), warp);
    if (group == 0) await_turn();  // leaves no barrier half full
  }
};

}  // namespace attention
