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

  // Tokens past the window's end neither decay nor write.
  DEVICE LaneGates find_gates(const Order& order) const {
    const Args& args = parameters.args;
    const GateInputs& inputs = parameters.gates;
    Chunk half{};
    half.token = order.token + kChunk * half_warp();
    half.length = greater(lesser(order.length - kChunk * half_warp(), kChunk), 0);
    const RawGates raw = load_gates<Traits>(find_head_gates(args, inputs, order.head), half, 0);
    const bool is_raw = inputs.mode == kRawGate;
    const HeadDecay decay = is_raw ? load_head_decay(args, order.head) : HeadDecay{};
    GateScratch::Gates& kept = own_scratch(parameters).gates[n % kOrders];
    Float4 slopes;
    for (int i = 0; i < kLaneTokens; ++i) {
      slopes.of[i] =
          is_raw ? decay.rate * sigmoid(decode(raw.g[i], args.g.dtype) + decay.bias) : 1.0f;
    }
    own_tokens(kept.gate_slopes) = slopes;
    LaneGates gates = decode_gates(raw, args, inputs, decay);
#pragma unroll
    for (int i = 0; i < kLaneTokens; ++i) {
      const bool inside = first_own_token() + i < half.length;
      gates.logs[i] = inside ? greater(gates.logs[i], kLogFloor) : 0.0f;
      gates.betas[i] = inside ? gates.betas[i] : 0.0f;
      const float rest = sigmoid(-decode(raw.beta[i], args.beta.dtype));  // 1 - beta would cancel.
      slopes.of[i] = inputs.beta_is_logit ? gates.betas[i] * rest : 1.0f;
    }
    own_tokens(kept.beta_slopes) = slopes;
    own_tokens(kept.logs) = {{gates.logs[0], gates.logs[1], gates.logs[2], gates.logs[3]}};
    return gates;
  }

  DEVICE void publish(const Order& order) const {
    if (lane_index() == 0) ptx::shared_element(shared.orders, n % kOrders) = order;
    shared.planned.arrive_warp(n);
  }

  DEVICE void publish_gates(const LaneGates& gates, float floor) const {
    float logs[kLaneTokens], sum = 0.0f;
    for (int i = 0; i < kLaneTokens; ++i) logs[i] = sum += greater(gates.logs[i], floor);
    const float before = ptx::shuffle_up(warp_running_sum(sum), 1);
    for (float& log : logs) log += lane_index() > 0 ? before : 0.0f;
    const float total = ptx::shuffle(logs[kLaneTokens - 1], 31);
    if (n > 0) shared.used[kValueGroup].wait(n - 1);
#pragma unroll
    for (int i = 0; i < kLaneTokens; i += 2) {
      const auto own = [&](Vector vector) -> ptx::Float2& {
        return ptx::shared_element(shared.vectors[vector], half_warp())
            .pair_from(first_own_token(), i);
      };
      own(kLogs) = {logs[i], logs[i + 1]};
      const auto reader = [&](int j) {
        return total < kSteep ? 1.0f : ptx::exp2(logs[j] - total / 2);
      };
      const float x = reader(i), y = reader(i + 1);
      own(kReaders) = {x, y};
      own(kWriters) = {gates.betas[i] * ptx::reciprocal(x),
                       gates.betas[i + 1] * ptx::reciprocal(y)};
    }
    shared.gates_ready.arrive_warp(n);
  }

  DEVICE void plan_head(Order order) {
    const LaneGates gates = find_gates(order);
    bool tiny = false;
    for (const float log : gates.logs) tiny |= log < kSoftFloor;
    const bool softens = ptx::ballot(tiny && parameters.gates.mode == kLinearGate);
    const uint32_t flags = order.flags;
#pragma unroll 1
    for (int soft = softens; soft >= 0; --soft, ++n) {
      constexpr uint32_t kOpening = Order::kOpens | Order::kOpensKeys;
      if (soft) order.flags = (flags & kOpening) | Order::kOnlyPairs;
      else if (softens) order.flags = (flags & ~kOpening) | Order::kNoPairs;
      publish(order);
      publish_gates(gates, soft ? kSoftFloor : kLogFloor);
    }
  }

  DEVICE void plan_job(int token, int length, int window, uint32_t k_head, bool ends) {
    const Args& args = parameters.args;
    const uint32_t heads = args.heads, group = heads / static_cast<uint32_t>(args.k_heads);
    const bool own_queries = args.q_heads == args.heads;
#pragma unroll 1
    for (uint32_t member = 0; member < group; ++member) {
      const int head = k_head * group + member;
      const bool last = member + 1 == group;
      const uint32_t flags = (member == 0 || own_queries ? Order::kOpens : 0u) |
                             (member == 0 ? Order::kOpensKeys : 0u) |
                             (last || own_queries ? Order::kClosesQueries : 0u) |
                             (last ? Order::kClosesKeys : 0u) | (ends ? Order::kEndsSequence : 0u);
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
      const int through = warp_running_sum(divide_up(own.length, kWindow));
      const uint32_t jobs = ptx::shuffle(through, 31) * k_heads;
#pragma unroll 1
      for (; job < jobs; job += ptx::block_count()) {
        const int window = job / k_heads, lane = ptx::lowest_bit(ptx::ballot(window < through));
        const Sequence found{sequences.next_index - 32 + lane, ptx::shuffle(own.begin, lane),
                             ptx::shuffle(own.length, lane)};
        const int nth = window - ptx::shuffle(through, lane) + divide_up(found.length, kWindow);
        const int left = found.length - nth * kWindow;
        // The heads rotate, or a block might get the same steep one in every job.
        plan_job(found.begin + nth * kWindow, lesser(left, kWindow),
                 found.first_window(kWindow) + nth, (job + window) % k_heads, left <= kWindow);
      }
      job -= jobs;
    } while (!sequences.done());
    publish({});
  }
};

}  // namespace gdn::backward
