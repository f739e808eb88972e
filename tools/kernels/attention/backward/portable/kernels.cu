// Attention's backward pass on any card from sm_80 on, and in fp32. A persistent block of four
// warps takes one job at a time, and goes on to the next pass when none is left.
#include "attention/backward/portable/products.cuh"
#include "generated/attention_backward_portable_variant_types.h"

namespace attention {

using variant::Element;

template <int kMakes, bool kNarrow>
struct SizedPass : Pass<kMakes> {
  static constexpr int kNarrowColumns = kMakes == kGradQ ? 64 : 48;  // as registers allow
  static constexpr int kColumns = kExact ? exact::kColumns : kNarrow ? kNarrowColumns : 32;
  static constexpr int kSums = kNarrow ? kNarrowSize / 2 : 32 * kMostPanels;
};

// Each streamed operand has one buffer, which is filled while the other is in use.
template <class P>
DEVICE void run_job(const Call& call, SharedJob& job, int warp) {
  constexpr int kCount = P::kColumns / 2, kEarly = P::kMakesFirst, kLate = !P::kMakesFirst;
  const Products<Element, P> products{{call, job, warp}};
  const Band& band = job.bands[warp];
  float first_sums[P::kSums] = {}, second_sums[P::kSums] = {};
  RowTerms kept_terms[2] = {};
  if constexpr (!P::kKeepsKeys) load_terms(kept_terms, call, band);

  Steps<P> steps(job);
  products.keep(0);
  if (P::kMakesFirst) products.keep(1);
  products.fetch(kEarly, steps);
#pragma unroll 1
  for (;; steps.advance()) {
    const auto fetch_next = [&] {
      Steps<P> next = steps;
      next.advance();
      if (!steps.last()) products.fetch(kEarly, next);
    };
    float s[kCount] = {}, dp[kCount] = {};
    products.await();
    products.fetch(kLate, steps);
    products.add_abt(P::kMakesFirst ? dp : s, kEarly, steps);
    products.await();
    if (!P::kMakesFirst || !P::kMakesSecond) fetch_next();
    if (P::kMakesFirst) products.add_abt(s, 0, steps);

    mask(s, band.first - steps.column, band.end - steps.column, steps.columns - steps.column);
#pragma unroll
    for (int first = 0; first < kCount; first += 4) {
      RowTerms column_terms[2] = {};
#pragma unroll
      for (int i = 0; i < 2 * P::kKeepsKeys; ++i) {
        const int column = steps.column + column_of(first + i) + lane_column();
        column_terms[i] = terms_of_column(call, job, column, job.head + steps.head);
      }
#pragma unroll
      for (int i = first; i < first + 4; ++i) {
        const RowTerms terms = P::kKeepsKeys ? column_terms[i % 2] : kept_terms[row_of(i)];
        s[i] = weight_of(s[i], call.scale_log2, terms.shift);
        dp[i] = s[i] * (dp[i] - terms.delta);
      }
    }

    if (P::kMakesSecond) products.add_ab(second_sums, s, 1, steps);
    if (P::kMakesFirst && P::kMakesSecond) {
      products.await();
      fetch_next();
    }
    if (P::kMakesFirst) products.add_ab(first_sums, dp, 0, steps);
    if (steps.last()) break;
  }
  P::template store<Element>(first_sums, second_sums, call, band, steps.columns);
}

template <int kMakes, bool kNarrow>
DEVICE void run_pass(const Call& call) {
  using P = SizedPass<kMakes, kNarrow>;
  SharedJob& job = ptx::shared_memory<SharedJob>();
  const int warp = warp_index();
  for (typename P::template Jobs<kBands> jobs;;) {
    ptx::sync_block();
    if (warp == 0) jobs.claim(job, call);
    ptx::sync_block();
    if (job.columns == kNoJob) return;
    run_job<P>(call, job, warp);
  }
}

template <bool kNarrow>
DEVICE void run_passes(const Call& call) {
  zero_padding<Element>(call, warp_index(), kBands);
  if constexpr (kNarrow) {
    run_pass<kGradK | kGradV, true>(call);
  } else {
    run_pass<kGradK, false>(call);
    run_pass<kGradV, false>(call);
  }
  run_pass<kGradQ, kNarrow>(call);
}

}  // namespace attention

KERNEL(attention::kEndThreads, 6) attention_prepare(GRID_CONSTANT attention::Call call) {
  attention::prepare<attention::Element, attention::kBands>(call);
}

KERNEL(attention::kThreads, 2) attention_narrow(GRID_CONSTANT attention::Call call) {
  if constexpr (!attention::kExact) attention::run_passes<true>(call);
}

KERNEL(attention::kThreads, 2) attention_wide(GRID_CONSTANT attention::Call call) {
  attention::run_passes<false>(call);
}

KERNEL(attention::kEndThreads, 4) attention_finish(GRID_CONSTANT attention::Call call) {
  attention::finish<attention::Element>(call);
}
