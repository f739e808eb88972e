// Generated from tools/kernels/gdn/backward/hopper/planner.cuh. Do not edit.
// One warp lists the block's steps and their gates.
//
// A job is a window with all the heads that share a key head, so that their gradients of k, and of
// q, are summed in registers and in a fixed order. Blocks take the jobs in turn.
#pragma once

#include "gdn/backward/hopper/shared.cuh"

namespace gdn::backward {

struct WindowPlanner {
  WindowStorage& shared;
  const WindowParameters& parameters;
  uint32_t n = 0;

  DEVICE void publish(const Order& order) const {
    if (lane_index() == 0) ptx::shared_element(shared.orders, n % 4) = order;
    shared.planned.arrive_warp(n);
  }

  DEVICE void publish_gates(const LaneGates& gates, float floor) const {
    float logs[kLaneTokens], sum = 0.0f;
    for (int i = 0; i < kLaneTokens; ++i) logs[i] = sum += greater(gates.logs[i], floor);
    const float before = ptx::shuffle_up(warp_running_sum(sum), 1);
    for (float& log : logs) log += lane_index() > 0 ? before : 0.0f;
    if (n > 0) shared.used[kValueGroup].wait(n - 1);
#pragma unroll
    for (int i = 0; i < kLaneTokens; i += 2) {
      const auto own = [&](Vector vector) -> ptx::Float2& {
        return ptx::shared_element(shared.vectors[vector], half_warp())
            .pair_from(first_own_token(), i);
      };
      own(kLogs) = {logs[i], logs[i + 1]};
      own(kBetas) = {gates.betas[i], gates.betas[i + 1]};
    }
    shared.gates_ready.arrive_warp(n);
  }

  DEVICE void plan_head(Order order) {
    const LaneGates gates =
        WindowGates(parameters, order.token, order.length, order.head).decode(parameters);
    bool tiny = false;
    for (const float log : gates.logs) tiny |= log < kSoftFloor;
    const bool softens = ptx::ballot(tiny && parameters.gates.mode == kLinearGate);
    const uint32_t flags = order.flags;
#pragma unroll 1
    for (int soft = softens; soft >= 0; --soft, ++n) {
      if (soft) order.flags = (flags & Order::kOpens) | Order::kOnlyPairs;
      else if (softens) order.flags = (flags & ~Order::kOpens) | Order::kNoPairs;
      publish(order);
      publish_gates(gates, soft ? kSoftFloor : kLogFloor);
    }
  }

  DEVICE void plan_job(int token, int length, int window, uint32_t k_head) {
    const Args& args = parameters.args;
    const uint32_t heads = args.heads, group = heads / static_cast<uint32_t>(args.k_heads);
    const bool own_queries = args.q_heads == args.heads;
#pragma unroll 1
    for (uint32_t member = 0; member < group; ++member) {
      const int head = k_head * group + member;
      const bool last = member + 1 == group;
      const uint32_t flags = (member == 0 || own_queries ? Order::kOpens : 0u) |
                             (last || own_queries ? Order::kClosesQueries : 0u) |
                             (last ? Order::kClosesKeys : 0u);
      plan_head({token, length, head, flags, own_queries ? head : static_cast<int>(k_head),
                 static_cast<int>(k_head), static_cast<int>(window * heads + head)});
    }
  }

  DEVICE void run() {
    const uint32_t k_heads = parameters.args.k_heads;
    SequenceScan<Traits> sequences{parameters.args, 0};
    uint32_t job = ptx::block_index();  // counted from this batch of sequences
#pragma unroll 1
    do {
      const Sequence own = sequences.next();
      const int count = divide_up(own.length, kWindow), through = warp_running_sum(count);
      const uint32_t jobs = ptx::shuffle(through, 31) * k_heads;
#pragma unroll 1
      for (; job < jobs; job += ptx::block_count()) {
        const int window = job / k_heads, nth = window - (through - count);
        const int lane = ptx::lowest_bit(ptx::ballot(window < through));
        plan_job(ptx::shuffle(own.begin + nth * kWindow, lane),
                 ptx::shuffle(lesser(own.length - nth * kWindow, kWindow), lane),
                 ptx::shuffle(own.first_window() + nth, lane), job - window * k_heads);
      }
      job -= jobs;
    } while (!sequences.done());
    publish({});
  }
};

}  // namespace gdn::backward
