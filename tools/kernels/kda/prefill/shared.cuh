// The block's shared memory: a header, a scratch area for each preparer, and a ring of slots.
// Steps are numbered in the order that the block works on them.
#pragma once

#include "common/ring.cuh"
#include "delta/state_port.cuh"
#include "generated/kda_cuda_variant_types.h"
#include "kda/prefill/parameters.h"
#include "mma/sm80/copies.cuh"

namespace kda {

using Element = variant::Element;
using scheduler::Pass;
using scheduler::StatePlace;

constexpr int kOrders = 32;

// What a block works out: the outputs, or one of the backward pass's two scans.
enum class Job { kPrefill, kReplay, kReverse };

struct alignas(16) Step {
  enum Duty : uint16_t {
    kLoads = 1,
    kAdvances = 2,
    kReadsValues = 4,
    kOutputs = 8,
    kStores = 16,
    kRunsOn = 32,  // The next step advances the same state, and nothing is stored between.
    kEnds = 64,    // No step is left, and `token` is how many there were.
    kKeeps = 128,  // A scan enters a window.
  };

  int32_t token;
  uint16_t length;
  uint16_t duties;
  uint16_t head, q_head, k_head, v_head;
  StatePlace source, sink;

  DEVICE int rows_for(Duty duty) const { return duties & duty ? length : 0; }

  template <Job kJob>
  DEVICE int query_rows() const {
    return kJob == Job::kReplay ? 0 : rows_for(kJob == Job::kPrefill ? kOutputs : kReadsValues);
  }
};

// The heads in the order of their routes: see replay.cuh.
struct HeadTable {
  uint8_t order[kMostReplayHeads], warm_ups[kMostReplayHeads];
};

// What a Hopper block needs to follow its copies.
struct CopyTable {
  struct alignas(8) Outputs {
    int32_t token;
    uint16_t rows, head;
  } outputs[kMostSlots];
  struct Barriers {
    ptx::Barrier gates, keys, values;
  } loaded[kWarps];  // for each preparer
};

struct Header {
  Step steps[kOrders];
  scheduler::Sequence sequences[32];
  Ring<kOrders> planned, prepared, consumed;
  HeadTable heads;
  CopyTable copies;
  int32_t windows[kOrders];  // that the steps enter

  DEVICE Step& step(uint32_t n) { return steps[n % kOrders]; }

  template <class Value>
  DEVICE Value& at(uint32_t offset) {
    return *reinterpret_cast<Value*>(reinterpret_cast<char*>(this) + offset);
  }
};

// For a lane's four channels of each block: see centring.cuh.
struct Centres {
  Float4 centre[kKeyDim / 4], rest[kKeyDim / 4];
  struct alignas(8) Scale {
    uint32_t pairs[2];
  } scale[kKeyDim / 4];
};

// The first panel of a slot.
struct Matrices {
  union {
    Centres centres;  // until the Gram products are complete
    struct {
      float t[3][8][8];   // the upper quarter, the corner and the lower quarter, for TF32
      Tile::Piece p[32];  // each lane's part, as a right operand
    } solved;
  };
  ColumnVector decay[kKeyPanels];
  float betas[kStep];  // in a scan, whose T lacks them
};

static_assert(sizeof(Header) <= kHeaderBytes && sizeof(Matrices) <= kPanelBytes);

// A TF32 product drops its operands' last bits. Times this, they are rounded without bias, and
// nearly as well as to the nearest. It takes one instruction, and the conversion two.
constexpr float kRoundsToTf32 = 1 + 0.72f * 0x1p-11f;

// A state warp's 16 rows, and their products with a step's erasers and then its queries.
constexpr int kKeyBlocks = kKeyDim / 16;
using State = float[8 * kKeyBlocks];
using Readings = float[16];

// The panel with block `block` of E, Q or K.
DEVICE uint32_t panel_of(Panel first, uint32_t block) { return first + block / 4 * kNextKeyPanel; }

// The first of the state's rows that this block keeps.
DEVICE int first_block_row(const Problem& problem) {
  return 16 * problem.state_warps * (ptx::block_index() & (problem.plan.team_size - 1));
}

DEVICE delta::StatePort<Traits> state_port(const Problem& problem, int first_row) {
  return {problem.args, problem.plan, first_row, kKeyDim / portable::kGroup};
}

DEVICE void apply_decay(State& s, const Matrices& matrices, int block) {
  const ColumnVector::Fragment decay = matrices.decay[block / 4].of_block(block % 4);
#pragma unroll
  for (int quarter = 0; quarter < 4; ++quarter) {
    s[8 * block + 2 * quarter] *= decay.of_quarter(quarter).x;
    s[8 * block + 2 * quarter + 1] *= decay.of_quarter(quarter).y;
  }
}

}  // namespace kda
