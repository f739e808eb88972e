// Generated from tools/kernels/delta/backward/windows/shared.cuh. Do not edit.
// The windows' kernel: its shared memory, and how its threads divide a window.
//
// A step is one window of one head, for up to 128 channels. A warp has 16 of the channels. Its lane
// 4 * r + m has channels 2 * r and the next, for the 16 tokens of block m. The products take their
// tokens in an order that gives each lane just those sums.
#pragma once

#include "common/piece.cuh"
#include "delta/backward/parameters.h"
#include "mma/sm80/product.cuh"

namespace delta::backward {

constexpr int kBlock = 16;  // tokens

struct alignas(16) Step {
  int32_t token, length;  // 0 once no step is left
  int32_t head, first_channel;
  int32_t shared_head, member;  // the head's group, and its place there
  int32_t place;
  uint32_t zero;
  int32_t window, job;

  // The same bits, but not to the compiler. It would keep all that it has made of them, and spill.
  DEVICE uint32_t afresh(uint32_t bits) const { return bits | zero; }
  DEVICE uint32_t thread() const { return afresh(ptx::thread_index()); }
  DEVICE uint32_t lane() const { return thread() % 32; }

  // Likewise, ptxas mixes nothing else into this work.
  template <class Work>
  DEVICE void apart(Work work) const {
    if (ptx::ballot(zero == 0)) work();
  }

  // Of q, k or v, each of whose heads has so many sharers.
  DEVICE int head_of(int sharers) const { return sharers > 1 ? shared_head : head; }
  DEVICE bool follows_sharer(int sharers) const { return sharers > 1 && member > 0; }
  DEVICE bool precedes_sharer(int sharers) const { return member + 1 < sharers; }
};

// One number for each token. `query` and `key` are 0 past the window's end.
struct Factors {
  float query[kChunk];  // 1 / |q| under the L2 norm, else 1
  float norm[kChunk];   // the same for k
  float key[kChunk];    // that times beta
  float beta[kChunk];
  float beta_slope[kChunk];  // by what the caller gave
  // If a head has one gate: that, which is 1 past the end, and its slopes by g and by A_log.
  float alpha[kChunk], gate_slope[kChunk], rate_slope[kChunk];
};

enum Values { kGradOutput, kGradUpdates, kResiduals, kValueKinds };

struct Storage {
  Tile panels[2][kValueKinds];  // 64 columns of V each
  // dO R^T and X R^T. Their blocks below the diagonal are here, with their transposes above it.
  Tile pairs[2];
  Tile operands[kWindowWarps / 4];  // Each warp has 16 rows, one for each of its channels.
  Tile::Piece zeros[128];
  struct alignas(16) Square {
    float entries[kBlock][kBlock], padding[4];
  } diagonals[2][4];
  alignas(16) Factors factors[2];
  float parts[kWindowWarps][kChunk];  // of sums over the channels
  Step steps[4];
};

static_assert(sizeof(Storage) <= kWindowBytes);

// Of a lane's channel c and token t.
struct Sums {
  float all[2 * kBlock];

  DEVICE float& at(int c, int t) { return all[t / 2 * 4 + 2 * c + t % 2]; }
};

// The bytes to a piece of a tile whose rows are tokens. Eight rows lie in different banks, whether
// they follow each other or are the same two of each block.
DEVICE uint32_t token_piece(uint32_t token, uint32_t piece) {
  return token * 128 + (piece ^ token % 8 ^ token / kBlock * 2) * 16;
}

template <class Value>
DEVICE Value& at_offset(Tile& tile, uint32_t offset) {
  return reinterpret_cast<Value&>(ptx::shared_element(reinterpret_cast<char*>(&tile), offset));
}

// A tile as the right operand, with all its tokens as columns. Column 2 * m + p of their eighth e
// is token 16 * m + 2 * e + p.
struct Columns {
  uint32_t block, offset;  // of the row that this lane points to

  DEVICE explicit Columns(uint32_t lane)
      : block(lane % 8 / 2),
        offset(token_piece(kBlock * block + lane / 16 * 2 + lane % 2, lane / 8 % 2)) {}

  // sums += a B^T, where B is the tile's block column `column`. Tokens that are not `wanted` get
  // nothing.
  template <class Element>
  DEVICE void add(Sums& sums, const Fragment& a, const Tile& tile, int column, bool wanted = true,
                  const void* zeros = nullptr) const {
    const uint32_t first =
        wanted ? ptx::shared_address(&tile) + offset : ptx::shared_address(zeros) + offset % 128;
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      portable::add_abt<Element>(&sums.all[8 * quarter], a, load(first, column, quarter));
    }
  }

  DEVICE static portable::Operand load(uint32_t first, int column, int quarter) {
    portable::Operand b;
    ptx::load_matrices<false>(b.quarters,
                              (first ^ (column ^ quarter % 2 * 2) * 32) + quarter * 512);
    return b;
  }
};

// The start of a head's row.
DEVICE char* row_of(const Tensor<3>& tensor, uint32_t token, uint32_t head, int bytes = 2) {
  return ptx::in_global_memory(static_cast<char*>(tensor.data)) +
         (token * tensor.stride[0] + head * tensor.stride[1]) * bytes;
}

// What every part of the kernel knows about the step.
template <class Args>
struct StepView {
  const Problem<Args>& problem;
  const Args& args;
  Storage& shared;
  const Step& step;
  Factors& factors;

  DEVICE uint32_t own_block() const { return step.thread() % 4; }
  DEVICE int own_channel() const { return step.first_channel + step.thread() / 4 * 2; }
  DEVICE bool has_channels() const { return ptx::ballot(own_channel() < args.key_dim); }
  DEVICE bool ends_head() const { return step.first_channel + kSlice >= args.key_dim; }

  // Calls visit(t, its address) for the lane's two channels of each of its tokens that exist.
  template <class Pair, class Visit>
  DEVICE void for_own_tokens(const Tensor<3>& tensor, int head, Visit visit) const {
    constexpr int kBytes = sizeof(Pair) / 2;
    const int first = kBlock * own_block(), left = step.length - first;
    char* at = row_of(tensor, step.token + first, head, kBytes) + own_channel() * kBytes;
#pragma unroll
    for (int t = 0; t < kBlock; ++t, at += tensor.stride[0] * kBytes) {
      if (t < left) visit(t, *reinterpret_cast<Pair*>(at));
    }
  }

  // The others are zeros.
  template <class Pair>
  DEVICE void load_own(Pair (&pairs)[kBlock], const Tensor<3>& tensor, int head) const {
    for (Pair& pair : pairs) pair = {};
    for_own_tokens<Pair>(tensor, head, [&](int t, const Pair& stored) { pairs[t] = stored; });
  }

  DEVICE float of_own_token(const float (&numbers)[kChunk], int t) const {
    return reinterpret_cast<const Float4*>(numbers)[4 * own_block() + t / 4].of[t % 4];
  }

  // The window's part of the gradient of one of the head's biases, or with `bias` -1 of its A_log.
  DEVICE float& decay_sum(int bias) const {
    const int heads = args.heads, biases = problem.biases;
    const int column = bias < 0 ? heads * biases + step.head : step.head * biases + bias;
    return problem.decay_sums[int64_t{step.window} * problem.decay_sums_size + column];
  }

  // The block's sums of dQ, then of dK, then of dV.
  DEVICE float* sums() const {
    return problem.sums ? problem.sums + ptx::block_index() * problem.sums_size
                        : reinterpret_cast<float*>(reinterpret_cast<char*>(&shared) + kWindowBytes);
  }
  DEVICE int sums_row() const { return static_cast<int>(args.key_dim) + kSumsPadding; }
};

}  // namespace delta::backward
