// One thread starts every copy of the windows' kernel.
#pragma once

#include "common/ragged.cuh"
#include "gdn/backward/hopper/shared.cuh"

namespace gdn::backward {

struct WindowLoader {
  WindowStorage& shared;
  const WindowParameters& parameters;

  // Calls visit(tile, map, coordinates) for operands `first` to `last`.
  template <class Visit>
  DEVICE void for_each_tile(const Order& order, int first, int last, Visit visit) const {
#pragma unroll 1
    for (int tile = 4 * first; tile < 4 * last + 4; ++tile) {
      const int operand = tile / 4, skipped = lesser(tile / 2 % 2 * kChunk, order.length);
      const int head = operand == kQueries ? order.q_head
                       : operand == kKeys  ? order.k_head
                                           : order.head;
      const int rows = lesser(order.length - skipped, kChunk);
      visit(ptx::shared_element(shared.operands, operand)[tile / 2 % 2][tile % 2],
            parameters.maps[operand],
            ragged_tile(order.token + skipped, rows, head, tile % 2 * 64));
    }
  }

  DEVICE void load(uint32_t n, Group group, const Order& order, int first, int last) const {
    if (n > 0) shared.used[group].wait(n - 1);
    ptx::Barrier& loaded = shared.loaded[group][n];
    ptx::arrive_expecting(loaded, (last + 1 - first) * sizeof(TokenRows));
    for_each_tile(order, first, last, [&](Tile& tile, const TensorMap& map, ptx::Coordinates at) {
      ptx::tma_load(&tile, map, at, loaded);
    });
  }

  DEVICE void prefetch(const Order& order, int first, int last) const {
    for_each_tile(order, first, last, [](Tile&, const TensorMap& map, ptx::Coordinates at) {
      ptx::prefetch_tile(map, at);
    });
  }

  DEVICE void load_states(uint32_t n, const Order& order) const {
    if (n > 0) shared.used[kStateGroup].wait(n - 1);
    ptx::Barrier& loaded = shared.loaded[kStateGroup][n];
    const int64_t offset = int64_t{order.state} * kWindowStateBytes;
    ptx::arrive_expecting(loaded, sizeof(shared.states));
    ptx::bulk_load(&shared.states[0], parameters.states + offset, kWindowStateBytes, loaded);
    ptx::bulk_load(&shared.states[1], parameters.grad_states + offset, kWindowStateBytes, loaded);
  }

  // What a step frees last is needed soon after, so it waits in L2.
  DEVICE void run() const {
#pragma unroll 1
    for (uint32_t n = 0;; ++n) {
      const Order order = shared.await(n);
      if (order.length == 0) return;
      const int last_new = order.flags & Order::kOpens ? kKeys : kQueries - 1;
      load_states(n, order);
      if (n > 0) prefetch(order, kGradValues, kUpdates);
      load(n, kOutputGroup, order, kGradOutput, kGradOutput);
      if (n > 0) prefetch(order, kQueries, last_new);
      load(n, kValueGroup, order, kGradValues, kUpdates);
      load(n, kKeyGroup, order, kQueries, last_new);
    }
  }
};

}  // namespace gdn::backward
