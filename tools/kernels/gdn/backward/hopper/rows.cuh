// The two warpgroups of the windows' kernel. Each keeps dQ and dK of 64 tokens in accumulators.
// With c the product of the window's gates through a token, and e that of the gates after it:
//
//   dQ = scale * diag(c) dO S + pairs        dK = -diag(c) dV S + diag(beta e) U G + pairs
//
// Here tokens are rows. These are the gradients of the normalised rows, until they are stored.
#pragma once

#include "gdn/backward/hopper/pairs.cuh"

namespace gdn::backward {

constexpr int kRowBarrier = 1;

template <class Element>
struct RowGradients : OwnRows<Element> {
  using Base = OwnRows<Element>;
  using Base::shared, Base::half, Base::warp, Base::own, Base::own_beta, Base::last_log,
      Base::rest_of, Base::tiles, Base::vector;
  using Sums = float[kHeadDim / 2];

  const WindowParameters& parameters;

  DEVICE float factor_of(int reader) const { return reader == kQueries ? parameters.scale : -1.0f; }

  // Calls visit(the index of two accumulators, their entries of an operand's rows), for the tile of
  // columns that is `first`, or from it on.
  template <int kSums, class Visit>
  DEVICE void for_own_pairs(int operand, int first, Visit visit) const {
    const Strip strip(tiles(operand, half), warp);
#pragma unroll
    for (int column = 0; column < kSums / 8; ++column) {
      Fragment block;
      strip.load(block, 4 * first + column);
#pragma unroll
      for (int i = 0; i < 4; ++i) visit(8 * column + 2 * i, ptx::unpack<Element>(block[i]));
    }
  }

  template <int kSums>
  DEVICE void dot_rows(RowFactors& dots, const float (&sums)[kSums], int operand,
                       int first = 0) const {
    for_own_pairs<kSums>(operand, first, [&](int i, ptx::Float2 row) {
      dots[i / 2 % 2] += sums[i] * row.x;
      dots[i / 2 % 2] += sums[i + 1] * row.y;
    });
  }

  DEVICE float dot_states() const {
    const auto* pieces = reinterpret_cast<const Tile::Piece*>(shared.states);
    constexpr int kPieces = sizeof(RightSquare) / sizeof(Tile::Piece);
    float even = 0.0f, odd = 0.0f;
#pragma unroll 2
    for (int i = 0; i < kPieces; i += 32 * kRowWarps) {
      const int own = i + ptx::thread_index();
      const Tile::Piece s = ptx::shared_element(pieces, own);
      const Tile::Piece g = ptx::shared_element(pieces, kPieces + own);
      for (int pair = 0; pair < 4; ++pair) {
        const ptx::Float2 a = ptx::unpack<Element>(s.pairs[pair]);
        const ptx::Float2 b = ptx::unpack<Element>(g.pairs[pair]);
        even += a.x * b.x;
        odd += a.y * b.y;
      }
    }
    return sum_over_lanes(even + odd);
  }

  DEVICE void publish_norms(uint32_t n) const {
    shared.loaded[kKeyGroup].wait(n);
#pragma unroll 1
    for (int reader = kQueries; reader <= kKeys; ++reader) {
      auto& rows = const_cast<Tile(&)[2]>(tiles(reader, half));
      RowFactors norms;
      find_norms<Element>(norms, rows, warp);
      float* place = vector(reader, half).own_rows(warp);
      if (lane_index() % 4 == 0) place[0] = norms[0], place[2] = norms[1];
      if constexpr (!is_bf16(Element{})) rescale_rows<Element>(norms, rows, warp);
    }
    if constexpr (!is_bf16(Element{})) ptx::fence_async_proxy();
    ptx::sync_threads(kRowBarrier, 32 * kRowWarps);
  }

  // dO S, dV S and U G, by halves of their columns: one is summed while the next is multiplied.
  // `unit` is that of G.
  DEVICE void add_state_terms(Sums& dq, Sums& dk, RowSums& sums, uint32_t n, float weight,
                              float unit) const {
    float products[2][32] = {};
    const auto start = [&](int operand, int part) {
      if (part == 0 && operand != kUpdates) {
        shared.loaded[operand == kGradOutput ? kOutputGroup : kValueGroup].wait(n);
      }
      ptx::pin(products[part]);
      // If ptxas saw that S is the same for dV, it would keep its descriptors, and spill.
      const uint32_t state = operand == kGradValues ? n >> 31 : operand == kUpdates;
      hopper::start_ab<Element>(products[part], tiles(operand, half),
                                ptx::shared_element(shared.states, state), part);
    };
    start(kGradOutput, 0), start(kGradOutput, 1);
    shared.gates_ready.wait(n);
    shared.loaded[kKeyGroup].wait(n);
#pragma unroll
    for (int operand = kGradOutput; operand <= kUpdates; ++operand) {
      const bool writes = operand == kUpdates;
      const int row_operand = operand == kGradOutput ? kQueries : kKeys;
      const auto factor = [&](int lower) {
        return writes ? unit * own_beta(lower) : factor_of(row_operand);
      };
      const auto decay = [&](int lower) {
        return ptx::exp2(writes ? last_log() - own(kLogs, lower) : own(kLogs, lower));
      };
      RowFactors dots = {}, factors;
      for (int lower = 0; lower < 2; ++lower)
        factors[lower] = weight * factor(lower) * decay(lower);
      const auto add = [&](int part) {
        dot_rows(dots, products[part], row_operand, part);
        auto& gradient = reinterpret_cast<float (&)[2][32]>(operand == kGradOutput ? dq : dk)[part];
#pragma unroll
        for (int i = 0; i < 32; ++i) gradient[i] += factors[i / 2 % 2] * products[part][i];
        ptx::sync_warp();  // Or ptxas mixes the halves, and spills.
        if (!writes) start(operand + 1, part);
      };
      hopper::finish<1>(products[0]);
      add(0);
      if (writes) hopper::finish(products[1]);
      else hopper::finish<1>(products[1]);
      add(1);
      for (int lower = 0; lower < 2; ++lower) {
        const float dot = dots[lower] * rest_of(own(row_operand, lower));
        (writes ? sums.written : sums.read)[lower] += factor(lower) * dot;
        if (writes) sums.beta[lower] = unit * decay(lower) * dot;
      }
    }
  }

  DEVICE void add_pairs(Sums& dq, Sums& dk, RowSums& sums, int reader, int halves,
                        float weight) const {
    const bool steep = ptx::ballot(last_log() < kSteep);
#pragma unroll 1
    for (int block = 0; block < 3; ++block) {
      const bool reads = block <= half;
      const PairBlock<Element> pairs{*this, reader, reads, reads ? block : block - 1, steep};
      if (pairs.other >= halves) continue;
      Fragment z[4];
      pairs.form(z, sums, factor_of(reader), weight);
      const auto add_to = [&](Sums& gradient) {
        ptx::pin(gradient);
        hopper::start_ab<Element>(gradient, z, tiles(pairs.column_operand(), pairs.other));
        hopper::finish(gradient);
      };
      if (reads && reader == kQueries) add_to(dq);
      else add_to(dk);
    }
  }

  // The sum of beta's terms errs less than dv . u does, unless keys are nearly equal. So it counts
  // only as far as dv's rounding explains the difference. But T has few bits for a small beta.
  DEVICE float grad_beta(const RowSums& sums, int lower) const {
    const float beta = own_beta(lower), terms = sum_over_lanes<4>(sums.beta[lower]);
    const float dot = sum_over_lanes<4>(sums.beta_times[lower]) * ptx::reciprocal(beta);
    const float slack = 0x1p-8f * ptx::magnitude(dot);
    return beta > 0x1p-6f ? dot + ptx::minimum(ptx::maximum(terms - dot, -slack), slack) : terms;
  }

  DEVICE void store_sums(const RowSums& sums, uint32_t flags) const {
    GateScratch& scratch = own_scratch(parameters);
    const uint32_t lane = ptx::opaque(lane_index());
    const bool wanted = lane % 4 != GateScratch::kPairs || !(flags & Order::kNoPairs);
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const float share = grad_beta(sums, lower) / 4;
      // Each of a row's four lanes ends with one of its sums.
      const auto join = [&](float low, float high, uint32_t bit) {
        return (lane & bit ? high : low) + ptx::shuffle(lane & bit ? low : high, lane ^ bit);
      };
      const float with_states = join(sums.read[lower], sums.written[lower], 1);
      const float sum = join(with_states, join(sums.pairs[lower], share, 1), 2);
      if (wanted) scratch.sums[lane % 4][kChunk * half + 16 * warp + 8 * lower + lane / 4] = sum;
    }
  }

  // From the gradient of a normalised row to that of the row as given.
  DEVICE void undo_norm(Sums& gradient, int reader) const {
    RowFactors dots = {}, norms;
    dot_rows(dots, gradient, reader);
    for (int lower = 0; lower < 2; ++lower) {
      norms[lower] = own(reader, lower);
      const float rest = rest_of(norms[lower]);
      dots[lower] = sum_over_lanes<4>(dots[lower]) * rest * rest;
    }
    for_own_pairs<kHeadDim / 2>(reader, 0, [&](int i, ptx::Float2 row) {
      const int lower = i / 2 % 2;
      gradient[i] = norms[lower] * (gradient[i] - dots[lower] * row.x);
      gradient[i + 1] = norms[lower] * (gradient[i + 1] - dots[lower] * row.y);
    });
  }

  // Straight from the registers, which start again from zeros.
  DEVICE void store_gradient(Sums& gradient, const Tensor<3>& tensor, const Order& order,
                             int head) const {
    const uint32_t lane = ptx::opaque(lane_index());
#pragma unroll
    for (int lower = 0; lower < 2; ++lower) {
      const int row = kChunk * half + 16 * warp + 8 * lower + lane / 4;
      uint16_t* start = ptx::in_global_memory(static_cast<uint16_t*>(tensor.data)) +
                        (order.token + row) * tensor.stride[0] + head * tensor.stride[1] +
                        lane % 4 * 2 + lane % 2 * 6;
      const bool inside = row < order.length;
#pragma unroll
      for (int column = 0; column < 8; ++column) {
        const FourColumns four = trade_columns<Element>(gradient + 8 * column + 2 * lower);
        ptx::store_pair_if(start + 16 * column, four.first, four.second, inside);
      }
    }
    for (float& entry : gradient) entry = 0.0f;
  }

  DEVICE void run() const {
    const Args& args = parameters.args;
    Sums dq = {}, dk = {};
#pragma unroll 1
    for (uint32_t n = 0;; ++n) {
      const Order& order = shared.await(n);
      if (ptx::ballot(order.length == 0)) return;
      const auto has = [&](Order::Flag flag) { return ptx::ballot(order.flags & flag) != 0; };
      const float weight = has(Order::kOnlyPairs) ? 0.0f : 1.0f;
      const int halves = ptx::ballot(order.length > kChunk) ? 2 : 1;

      shared.loaded[kStateGroup].wait(n);
      const float unit = has(Order::kEndsSequence) ? 1.0f : gradient_unit(parameters.scale);
      const float states = unit * dot_states();
      if (lane_index() == 0) shared.state_sum(n, 4 * half + warp) = states;
      if (args.l2norm && has(Order::kOpens)) publish_norms(n);
      RowSums sums{};
      add_state_terms(dq, dk, sums, n, weight, unit);
      shared.used[kStateGroup].arrive_warp(n);
#pragma unroll 1
      for (int reader = kQueries; reader <= kKeys; ++reader) {
        add_pairs(dq, dk, sums, reader, halves, weight);
        if (reader == kQueries) shared.used[kOutputGroup].arrive_warp(n);
      }
      if (n > 0) shared.sums_read.wait(n - 1);
      store_sums(sums, order.flags);
      shared.used[kValueGroup].arrive_warp(n);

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
