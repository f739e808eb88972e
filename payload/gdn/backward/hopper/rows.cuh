// Generated from tools/kernels/gdn/backward/hopper/rows.cuh. Do not edit.
// The two warpgroups of the windows' kernel. Each keeps dQ and dK of 64 tokens in accumulators.
// With c the product of the window's gates through a token, and e that of the gates after it:
//
//   dQ = scale * diag(c) dO S + pairs        dK = -diag(c) dV S + diag(beta e) U G + pairs
//
// Here tokens are rows. These are the gradients of the normalised rows, until they are stored.
#pragma once

#include "common/piece.cuh"
#include "gdn/backward/hopper/pairs.cuh"
#include "gdn/backward/hopper/state_terms.cuh"

namespace gdn::backward {

constexpr int kRowBarrier = 1;

template <class Element>
struct RowGradients : OwnRows<Element> {
  using Base = OwnRows<Element>;
  using Base::shared, Base::parameters, Base::lane, Base::half, Base::warp, Base::own,
      Base::own_beta, Base::last_log, Base::rest_of, Base::join, Base::tiles, Base::vector;

  DEVICE void publish_norms(uint32_t n) const {
    shared.loaded[kKeyGroup].wait(n);
#pragma unroll 1
    for (int reader = kQueries; reader <= kKeys; ++reader) {
      auto& rows = const_cast<Tile(&)[2]>(tiles(reader, half));
      RowFactors norms;
      find_norms<Element>(norms, rows, warp);
      float* place = vector(reader, half).own_rows(warp, lane);
      if (lane % 4 == 0) place[0] = norms[0], place[2] = norms[1];
      if constexpr (!is_bf16(Element{})) rescale_rows<Element>(norms, rows, warp);
    }
    if constexpr (!is_bf16(Element{})) ptx::fence_async_proxy();
    ptx::sync_threads(kRowBarrier, 32 * kRowWarps);
  }

  // Each block is added while the next is formed. The last is left running, on dK.
  DEVICE void add_pairs(GradientRows& dq, GradientRows& dk, Fragment (&z)[4], RowSums& sums,
                        uint32_t n, int halves, float weight) const {
    const bool steep = ptx::ballot(last_log() < kSteep);
    int last_reader = -1,
        last_tiles = 0;  // whose gradient the last block is for, and what it meets
    const auto add_to = [&](GradientRows& gradient) {
      hopper::start_ab<Element>(gradient, z, tiles(0, last_tiles));
    };
#pragma unroll 1
    for (int reader = kQueries; reader <= kKeys; ++reader) {
#pragma unroll 1
      for (int block = 0; block < 3; ++block) {
        const bool reads = block <= half;
        const PairBlock<Element> pairs{*this, reader, reads, reads ? block : half + 2 - block,
                                       steep};
        sums.beta_times[0] = sums.beta_times[1] = 0.0f;  // The last block gives it.
        if (pairs.other >= halves) continue;
        ptx::pin(dq), ptx::pin(dk);
        pairs.form(z, sums, Base::factor_of(reader), weight, [&] {
          if (last_reader == kKeys) add_to(dk);
          else if (last_reader == kQueries) add_to(dq);
          else ptx::wgmma_fence(), ptx::wgmma_commit();
        });
        ptx::pin(dq), ptx::pin(dk);
        last_reader = reads ? reader : kKeys, last_tiles = 2 * pairs.column_operand() + pairs.other;
      }
      if (reader == kQueries) shared.used[kOutputGroup].arrive_warp(n);
    }
    add_to(dk);
  }

  // The sum of beta's terms errs less than dv . u does, unless keys are nearly equal. So it counts
  // only as far as dv's rounding explains the difference. But T has few bits for a small beta.
  static DEVICE float grad_beta(float beta, float terms, float beta_times) {
    const float dot = beta_times * ptx::reciprocal(beta);
    const float slack = 0x1p-8f * ptx::magnitude(dot);
    return beta > 0x1p-6f ? dot + ptx::minimum(ptx::maximum(terms - dot, -slack), slack) : terms;
  }

  DEVICE void store_sums(const RowSums& sums, uint32_t flags) const {
    const uint32_t lane = ptx::opaque(Base::lane), odd = lane % 2, lower = lane / 2 % 2;
    const int row = kChunk * half + 16 * warp + 8 * lower + lane / 4;
    const auto by_row = [&](const RowFactors& shares) { return join(shares[0], shares[1], 2); };
    const float terms = by_row(sums.beta), dot = by_row(sums.beta_times);
    const float own = join(by_row(sums.pairs), terms, 1);
    const float beta = grad_beta(own_beta(lower), own, dot + ptx::shuffle_xor(dot, 1));
    GateScratch& scratch = own_scratch(parameters);
    scratch.sums[GateScratch::kRead + odd][row] = sums.with_states;
    if (odd || !(flags & Order::kNoPairs))
      scratch.sums[GateScratch::kPairs + odd][row] = odd ? beta : own;
  }

  // From the gradient of a normalised row to that of the row as given.
  DEVICE void undo_norm(GradientRows& gradient, int reader) const {
    RowFactors dots = {}, norms;
    Base::dot_rows(dots, gradient, reader);
    for (int lower = 0; lower < 2; ++lower) {
      norms[lower] = own(reader, lower);
      const float rest = rest_of(norms[lower]);
      dots[lower] = sum_over_lanes<4>(dots[lower]) * rest * rest;
    }
    Base::template for_own_pairs<kHeadDim / 2>(reader, 0, [&](int i, ptx::Float2 row) {
      const int lower = i / 2 % 2;
      gradient[i] = norms[lower] * (gradient[i] - dots[lower] * row.x);
      gradient[i + 1] = norms[lower] * (gradient[i + 1] - dots[lower] * row.y);
    });
  }

  // Of a row's 32 columns from `sums` on, the eight from 8 * (lane % 4) on. A store's time follows
  // the count of lines that it touches.
  DEVICE Piece<Element> eight_columns(const float* sums) const {
    const FourColumns left = trade_columns<Element>(sums), right = trade_columns<Element>(sums + 8);
    const bool later = lane & 2;
    const FourColumns given = later ? left : right;
    const FourColumns got{ptx::shuffle_xor(given.first, 2), ptx::shuffle_xor(given.second, 2)};
    const FourColumns low = later ? got : left, high = later ? right : got;
    return {{low.first, low.second, high.first, high.second}};
  }

  DEVICE void store_gradient(const GradientRows& gradient, const Tensor<3>& tensor,
                             const Order& order, int head) const {
    const uint32_t lane = ptx::opaque(Base::lane);
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const int row = kChunk * half + 16 * warp + 8 * lower + lane / 4;
      Element* start = static_cast<Element*>(tensor.data) + (order.token + row) * tensor.stride[0] +
                       head * tensor.stride[1] + lane % 4 * 8;
      Piece<Element> pieces[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) pieces[i] = eight_columns(gradient + 16 * i + 2 * lower);
      if (row >= order.length) continue;
      for (int i = 0; i < 4; ++i) pieces[i].store(reinterpret_cast<char*>(start + 32 * i));
    }
  }

  // ptxas would take two instructions for each plain zero.
  DEVICE void clear(GradientRows& gradient) const {
    const float zero = ptx::from_bits(ptx::opaque(0));
    for (float& entry : gradient) entry = zero;
    ptx::pin(gradient);
  }

  DEVICE void run() const {
    const Args& args = parameters.args;
    GradientRows dq = {}, dk = {};
#pragma unroll 1
    for (uint32_t n = 0;; ++n) {
      const Order& order = shared.await(n);
      if (ptx::ballot(order.length == 0)) return;
      const auto has = [&](Order::Flag flag) { return ptx::ballot(order.flags & flag) != 0; };
      const float weight = has(Order::kOnlyPairs) ? 0.0f : 1.0f;  // of what it adds to dQ and dK

      shared.loaded[kStateGroup].wait(n);
      const float unit = has(Order::kEndsSequence) ? 1.0f : gradient_unit(parameters.scale);
      if (args.l2norm && has(Order::kOpens)) publish_norms(n);
      RowSums sums{};
      StateTerms<Element>{*this, n, unit}.add(dq, dk, sums, weight, [&] {
        // Just after the last step's stores, this would wait for them.
        if (has(Order::kOpens)) clear(dq);
        if (has(Order::kOpensKeys)) clear(dk);
      });
      shared.used[kStateGroup].arrive_warp(n);
      Fragment z[4] = {};
      add_pairs(dq, dk, z, sums, n, ptx::ballot(order.length > kChunk) ? 2 : 1, weight);
      if (n > 0) shared.sums_read.wait(n - 1);
      store_sums(sums, order.flags);
      shared.used[kValueGroup].arrive_warp(n);
      hopper::finish(dk);

      const bool closes_queries = has(Order::kClosesQueries), closes_keys = has(Order::kClosesKeys);
      if (args.l2norm && closes_queries) undo_norm(dq, kQueries);
      if (args.l2norm && closes_keys) undo_norm(dk, kKeys);
      shared.used[kKeyGroup].arrive_warp(n);
      if (closes_queries) store_gradient(dq, args.grad_q, order, order.q_head);
      if (closes_keys) store_gradient(dk, args.grad_k, order, order.k_head);
    }
  }
};

}  // namespace gdn::backward
