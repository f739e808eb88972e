// Generated from tools/kernels/gdn/backward/hopper/loader.cuh. Do not edit.
// One thread starts every copy of the windows' kernel.
#pragma once

#include "common/ragged.cuh"
#include "gdn/backward/hopper/shared.cuh"

namespace gdn::backward {

struct WindowLoader {
  WindowStorage& shared;
  const WindowParameters& parameters;

  // Operands `first` to `last`.
  DEVICE void load(uint32_t n, Group group, const Order& order, int first, int last) const {
    if (n > 0) shared.used[group].wait(n - 1);
    ptx::Barrier& loaded = shared.loaded[group][n];
    ptx::arrive_expecting(loaded, (last + 1 - first) * sizeof(TokenRows));
#pragma unroll 1
    for (int tile = 4 * first; tile < 4 * last + 4; ++tile) {
      const int operand = tile / 4, skipped = lesser(tile / 2 % 2 * kChunk, order.length);
      const int head = operand == kQueries ? order.q_head
                       : operand == kKeys  ? order.k_head
                                           : order.head;
      const int rows = lesser(order.length - skipped, kChunk);
      ptx::tma_load(&ptx::shared_element(shared.operands, operand)[tile / 2 % 2][tile % 2],
                    parameters.maps[operand],
                    ragged_tile(order.token + skipped, rows, head, tile % 2 * 64), loaded);
    }
  }

  DEVICE void load_states(uint32_t n, const Order& order) const {
    if (n > 0) shared.used[kStateGroup].wait(n - 1);
    ptx::Barrier& loaded = shared.loaded[kStateGroup][n];
    const int64_t offset = int64_t{order.state} * kWindowStateBytes;
    ptx::arrive_expecting(loaded, sizeof(shared.states));
    ptx::bulk_load(&shared.states[0], parameters.states + offset, kWindowStateBytes, loaded);
    ptx::bulk_load(&shared.states[1], parameters.grad_states + offset, kWindowStateBytes, loaded);
  }

  DEVICE void run() const {
#pragma unroll 1
    for (uint32_t n = 0;; ++n) {
      const Order order = shared.await(n);
      if (order.length == 0) return;
      const int last_new = order.flags & Order::kOpens ? kKeys : kQueries - 1;
      load_states(n, order);
      load(n, kOutputGroup, order, kGradOutput, kGradOutput);
      load(n, kValueGroup, order, kGradValues, kUpdates);
      load(n, kKeyGroup, order, kQueries, last_new);
    }
  }
};

}  // namespace gdn::backward
