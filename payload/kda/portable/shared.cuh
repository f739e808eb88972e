// Generated from tools/kernels/kda/portable/shared.cuh. Do not edit.
// The block's shared memory: a header, a scratch area for each preparer, and a ring of slots.
// Steps are numbered in the order that the block works on them.
#pragma once

#include "common/ring.cuh"
#include "delta/state_port.cuh"
#include "generated/kda_cuda_variant_types.h"
#include "kda/portable/parameters.h"
#include "mma/sm80/copies.cuh"

namespace kda {

using Element = variant::Element;
using scheduler::Pass;
using scheduler::StatePlace;

constexpr int kOrders = 32;
constexpr int kNoMore = -1;  // as a length

// All that the state warps need of most steps, which they read at once.
struct alignas(16) StepRows {
  enum Duty : uint16_t { kLoads = 1, kReadsValues = 2, kOutputs = 4, kStores = 8 };

  int32_t token;
  int16_t length;
  uint16_t duties;
  uint16_t head, q_head, k_head, v_head;
};

struct Step : StepRows {
  StatePlace source, sink;
};

struct Header {
  Step steps[kOrders];
  scheduler::Sequence sequences[32];
  Ring<kOrders> planned, prepared, consumed;

  DEVICE Step& step(uint32_t n) { return steps[n % kOrders]; }

  template <class Value>
  DEVICE Value& at(uint32_t offset) {
    return *reinterpret_cast<Value*>(reinterpret_cast<char*>(this) + offset);
  }
};

// The first panel of a slot.
struct Matrices {
  float t[2][kStep][8];  // the left and the right half, as TF32
  Tile::Piece p[32];     // each lane's part, as a right operand
  ColumnVector decay[kKeyPanels];
};

static_assert(sizeof(Header) <= kHeaderBytes && sizeof(Matrices) <= kPanelBytes);

constexpr uint32_t kTwoOnes = variant::kDType == DType::kBFloat16 ? 0x3f803f80 : 0x3c003c00;

// The first of the state's rows that this block keeps.
DEVICE int first_block_row(const Problem& problem) {
  return 16 * problem.state_warps * (ptx::block_index() & (problem.plan.team_size - 1));
}

DEVICE delta::StatePort<Traits> state_port(const Problem& problem, int first_row) {
  return {problem.args, problem.plan, first_row, kKeyDim / portable::kGroup};
}

}  // namespace kda
