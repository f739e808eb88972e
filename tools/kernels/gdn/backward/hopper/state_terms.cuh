// The terms of dQ and dK that contain a state: dO S, dV S and U G. Each is made by halves of its
// columns, and one half is summed while the next is multiplied.
#pragma once

#include "gdn/backward/hopper/own_rows.cuh"

namespace gdn::backward {

template <class Element>
struct StateTerms : OwnRows<Element> {
  using Base = OwnRows<Element>;
  using Base::shared, Base::lane, Base::half, Base::warp, Base::own, Base::join, Base::tiles;

  uint32_t n;
  float unit;  // of G

  DEVICE void start(float (&product)[32], int operand, int part) const {
    if (part == 0 && operand != kUpdates) {
      shared.loaded[operand == kGradOutput ? kOutputGroup : kValueGroup].wait(n);
    }
    ptx::pin(product);
    // If ptxas saw that S is the same for dV, it would keep its descriptors, and spill.
    const uint32_t state = operand == kGradValues ? n >> 31 : operand == kUpdates;
    hopper::start_ab<Element>(product, tiles(operand, half),
                              ptx::shared_element(shared.states, state), part);
  }

  // <S, G> is the trace of a product, whatever the order of their elements.
  DEVICE void start_trace(float (&product)[32]) const {
    const auto* halves = reinterpret_cast<const Tile(*)[2]>(shared.states);
    ptx::pin(product);
    hopper::start_abt<Element>(product, ptx::shared_element(halves, half),
                               ptx::shared_element(halves, 2 + half));
  }

  DEVICE float factor(int operand, int lower) const {
    return operand == kUpdates ? unit * Base::own_beta(lower)
                               : Base::factor_of(operand - kGradOutput);
  }

  DEVICE float decay(int operand, int lower) const {
    return ptx::exp2(operand == kUpdates ? Base::last_log() - own(kLogs, lower)
                                         : own(kLogs, lower));
  }

  // Calls meanwhile() under the first products, before it uses dQ and dK.
  template <class Meanwhile>
  DEVICE void add(GradientRows& dq, GradientRows& dk, RowSums& sums, float weight,
                  Meanwhile meanwhile) const {
    float products[2][32] = {};
    start_trace(products[1]);
    start(products[0], kGradOutput, 0);
    meanwhile();
    hopper::finish<1>(products[1]);
    RowFactors diagonal, factors;
    Base::read_diagonal(diagonal, products[1]);
    start(products[1], kGradOutput, 1);
    const float trace = unit * sum_over_lanes(diagonal[0] + diagonal[1]);
    if (lane == 0) shared.state_sum(n, 4 * half + warp) = trace;
    shared.gates_ready.wait(n);
    shared.loaded[kKeyGroup].wait(n);
    const auto find_factors = [&](int operand) {
      for (int lower = 0; lower < 2; ++lower) {
        factors[lower] = weight * factor(operand, lower) * decay(operand, lower);
      }
    };
    find_factors(kGradOutput);
#pragma unroll
    for (int operand = kGradOutput; operand <= kUpdates; ++operand) {
      const bool writes = operand == kUpdates;
      const int row_operand = operand == kGradOutput ? kQueries : kKeys;
      RowFactors dots = {};
      const auto add_half = [&](int part) {
        Base::dot_rows(dots, products[part], row_operand, part);
        auto& gradient = reinterpret_cast<float (&)[2][32]>(operand == kGradOutput ? dq : dk)[part];
#pragma unroll
        for (int i = 0; i < 32; ++i) gradient[i] += factors[i / 2 % 2] * products[part][i];
        ptx::sync_warp();  // Or ptxas mixes the halves.
      };
      hopper::finish<1>(products[0]);
      add_half(0);
      if (writes) hopper::finish(products[1]);
      else start(products[0], operand + 1, 0), hopper::finish<1>(products[1]);
      add_half(1);
      for (int lower = 0; lower < 2; ++lower) {
        const float dot = dots[lower] * Base::rest_of(own(row_operand, lower));
        dots[lower] = factor(operand, lower) * dot;
        if (writes) sums.beta[lower] = unit * decay(operand, lower) * dot;
      }
      const float sum = join(dots[0], dots[1], 2);
      sums.with_states = writes ? join(sums.with_states, sum, 1) : sums.with_states + sum;
      if (!writes) find_factors(operand + 1), start(products[1], operand + 1, 1);
    }
  }
};

}  // namespace gdn::backward
