// Generated from tools/kernels/delta/backward/windows/shared.cuh. Do not edit.
// The windows' kernel: its shared memory, and how its threads divide a window.
//
// A step is one window of one head, for up to 128 channels. A warp has 16 of the channels. Its lane
// 4 * r + m has channels 2 * r and the next, for tokens 4 * m to 4 * m + 3 of each block of 16. The
// tiles hold their tokens in an order that makes the products give each lane just those sums.
//
// Work on whole rows is divided another way: four threads share a row of the tiles.
#pragma once

#include "common/piece.cuh"
#include "delta/backward/parameters.h"
#include "mma/sm80/product.cuh"
#include "ptx/barrier.cuh"

namespace delta::backward {

constexpr int kBlock = 16, kBlocks = kChunk / kBlock;  // tokens, and blocks of a window
constexpr int kPairBlocks = kBlocks * (kBlocks + 1) / 2;

DEVICE uint32_t token_in_row(uint32_t row) {
  return (row & 0x31) | (row & 6) << 1 | (row & 8) >> 2;
}

// The bytes to a piece of a tile. Eight rows lie in different banks, and so do the halves of two.
DEVICE uint32_t piece_offset(uint32_t row, uint32_t piece) {
  return row * 128 + (piece ^ (row & 6) ^ row % 2 * 5) * 16;
}

template <class Value>
DEVICE Value& at_offset(Tile* tiles, uint32_t offset) {
  return reinterpret_cast<Value&>(ptx::shared_element(reinterpret_cast<char*>(tiles), offset));
}

// A lane's accumulators of one block, for its channel c and its token n.
struct Patch {
  float all[8];

  DEVICE float& at(int c, int n) { return all[n / 2 * 4 + 2 * c + n % 2]; }
  DEVICE float at(int c, int n) const { return all[n / 2 * 4 + 2 * c + n % 2]; }

  template <class Entry>
  DEVICE static Patch of(Entry entry) {
    Patch patch;
#pragma unroll
    for (int i = 0; i < 8; ++i) patch.at(i / 4, i % 4) = entry(i / 4, i % 4);
    return patch;
  }

  DEVICE Patch operator*(const Patch& other) const {
    return of([&](int c, int n) { return at(c, n) * other.at(c, n); });
  }
};

// A patch as a left operand, with the channels as rows.
template <class Element>
struct Rounded {
  Fragment quarters;

  DEVICE void take(const Patch& patch) { pack_fragment<Element>(quarters, patch.all, 0); }

  DEVICE float at(int c, int n) const {
    const ptx::Float2 pair = ptx::unpack<Element>(quarters[n / 2 * 2 + c]);
    return n % 2 ? pair.y : pair.x;
  }

  // Once it has been read, or the compiler would keep every entry unpacked for its next use.
  DEVICE void forget(uint32_t zero) {
    for (uint32_t& pair : quarters) pair |= zero;
  }

  DEVICE void add_to(Patch& sums, const portable::Operand& b) const {
    portable::add_abt<Element>(sums.all, quarters, b);
  }
};

struct Step {
  Window window;  // Its length is 0 once no step is left.
  int32_t nth, job;
  int32_t head, first_channel;
  int32_t shared_head, member;  // the head's group, and its place there

  // Not to the compiler. It would keep all that it has made of a value, and spill.
  DEVICE uint32_t hidden_zero() const { return ptx::opaque(window.length) / (2 * kChunk); }

  // Of q, k or v, each of whose heads has so many sharers.
  DEVICE int head_of(int sharers) const { return sharers > 1 ? shared_head : head; }
  DEVICE bool follows_sharer(int sharers) const { return sharers > 1 && member > 0; }
  DEVICE bool precedes_sharer(int sharers) const { return member + 1 < sharers; }
};

enum Values { kGradOutput, kGradUpdates, kResiduals, kValueKinds };
enum Side { kQueries, kKeys };  // A key is also an eraser, which reads the state as a query does.

using PerToken = Float4[kChunk / 4];

DEVICE float& of_token(PerToken& numbers, uint32_t token) {
  return ptx::shared_element(reinterpret_cast<float*>(numbers), token);
}

struct Storage {
  Tile panels[2][kValueKinds];  // 64 columns of V each
  Tile rows[2][kSlice / 64];    // of q and k
  // dO R^T and X R^T: the blocks below the diagonal, and the diagonal itself. See pairs.cuh.
  uint32_t pairs[2][kPairBlocks][128];
  PerToken diagonals[2];
  // 1 / |q| under the L2 norm, else 1. The same for k, times beta. Both are 0 past the end.
  PerToken factors[2];
  Window next_window;
  ptx::Barrier staged[2];  // see states.cuh
  int32_t windows;
  alignas(16) char of_rule[6 * 1024 - 48];
};

static_assert(sizeof(Storage) == kWindowBytes);

// The start of a head's row.
DEVICE char* row_of(const Tensor<3>& tensor, uint32_t token, uint32_t head, int bytes = 2) {
  return ptx::in_global_memory(static_cast<char*>(tensor.data)) +
         (token * tensor.stride[0] + head * tensor.stride[1]) * bytes;
}

// What every part of the kernel knows about the step. A `Variant` has the Element, the Args, and
// the most slices of a head.
template <class Variant>
struct StepView {
  using Element = typename Variant::Element;
  using Args = typename Variant::Args;
  static constexpr bool kStagesStates = PTX_ARCH == 900 && Variant::kSlices == 1;
  static constexpr int kSumsRow = Variant::kSlices * kSlice + kSumsPadding;

  const Problem<Args>& problem;
  const Args& args;
  Storage& shared;
  const Step& step;
  const uint32_t thread, warp;

  DEVICE int first_channel() const { return Variant::kSlices > 1 ? step.first_channel : 0; }
  DEVICE bool ends_head() const {
    return Variant::kSlices == 1 || step.first_channel + kSlice >= args.key_dim;
  }
  DEVICE int sharers(Side side) const { return side ? problem.k_sharers : problem.q_sharers; }

  DEVICE uint32_t lane() const { return thread % 32; }
  DEVICE uint32_t quarter() const { return thread % 4; }
  DEVICE int own_channel() const { return first_channel() + thread / 4 * 2; }
  DEVICE bool has_channels() const {
    return first_channel() + 16 * static_cast<int>(warp) < static_cast<int>(args.key_dim);
  }
  DEVICE Float4 in_block(const PerToken& numbers, int block) const {
    return ptx::shared_element(numbers, 4 * block + quarter());
  }
  DEVICE bool has_token(int block, int n) const {
    return kBlock * block + n < step.window.length - 4 * static_cast<int>(quarter());
  }

  // The lane's q or k, times its factor.
  DEVICE Patch scaled(Side side, int block) const {
    return scaled(side, block, shared.factors[side]);
  }
  DEVICE Patch scaled(Side side, int block, const PerToken& by) const {
    const Float4 factors = in_block(by, block);
    const uint32_t r = lane() / 4, piece = warp % 4 * 2 + r / 4;
    return Patch::of([&](int c, int n) {
      const uint32_t first = piece_offset(2 * quarter() + n % 2, piece) + r % 4 * 4;
      const char* const own = &at_offset<char>(shared.rows[0], warp / 4 * sizeof(Tile) + first);
      const int offset = side * sizeof shared.rows[0] + (2 * block + n / 2) * 1024;
      return factors.of[n] * Piece<Element, 4>::load(own + offset)[c];
    });
  }

  // Calls visit(block, n, its address) for the lane's two channels of each token that exists, in so
  // many blocks from the `first`.
  template <class Pair, class Visit>
  DEVICE void for_own_tokens(const Tensor<3>& tensor, int first, int blocks, Visit visit) const {
    constexpr int kBytes = sizeof(Pair) / 2;
    char* at =
        row_of(tensor, step.window.token + kBlock * first + 4 * quarter(), step.head, kBytes) +
        own_channel() * kBytes;
#pragma unroll
    for (int i = 0; i < 4 * kBlocks; ++i) {
      if (i >= 4 * blocks) continue;
      if (has_token(first + i / 4, i % 4))
        visit(first + i / 4, i % 4, *reinterpret_cast<Pair*>(at));
      at += tensor.stride[0] * (i % 4 < 3 ? kBytes : (kBlock - 3) * kBytes);
    }
  }

  // The thread's row, of which it has every fourth piece.
  DEVICE uint32_t row_token() const { return token_in_row(thread / 4); }
  DEVICE bool has_row() const { return static_cast<int>(row_token()) < step.window.length; }
  DEVICE int piece_column(int i) const { return 32 * i + 8 * quarter(); }
  DEVICE uint32_t own_piece(int i) const {
    return (piece_offset(thread / 4, quarter()) ^ i % 2 * 64) + i / 2 * sizeof(Tile);
  }
  // The first of those pieces. The others follow at 64 bytes.
  DEVICE char* own_row(const Tensor<3>& tensor, int head, int bytes = 2) const {
    return row_of(tensor, step.window.token + row_token(), head, bytes) + 16 * quarter();
  }

  // Of a tensor with one number for each token and head.
  DEVICE int64_t entry(const Tensor<2>& tensor, uint32_t token) const {
    return (step.window.token + token) * tensor.stride[0] +
           static_cast<uint32_t>(step.head) * tensor.stride[1];
  }

  DEVICE void store_grad_beta(uint32_t token, float value) const {
    store_float(args.grad_beta.data, entry(args.grad_beta, token), args.grad_beta.dtype, value);
  }

  // The window's part of the gradient of one of the head's biases, or with `bias` -1 of its A_log.
  DEVICE float& decay_sum(int bias) const {
    const int heads = args.heads, biases = problem.biases;
    const int column = bias < 0 ? heads * biases + step.head : step.head * biases + bias;
    return problem.decay_sums[int64_t{step.nth} * problem.decay_sums_size + column];
  }

  template <class Scratch>
  DEVICE Scratch& scratch() const {
    static_assert(sizeof(Scratch) <= sizeof shared.of_rule);
    return reinterpret_cast<Scratch&>(shared.of_rule);
  }
};

// Loads a tile's blocks as operands of a product along their rows.
class Blocks {
 public:
  DEVICE static Blocks as_left(uint32_t lane, uint32_t first_row) {
    return {piece_offset(lane % 16, lane / 16) + first_row * 2048, lane};
  }
  DEVICE static Blocks as_right(uint32_t lane) {
    return {piece_offset(lane % 8 + lane / 16 * 8, lane / 8 % 2), lane};
  }

  DEVICE void load(Fragment& block, const Tile& tile, int row, int column) const {
    ptx::load_matrices<false>(block,
                              ptx::shared_address(&tile) + (first_ ^ column * 32) + row * 2048);
  }

 private:
  // The shuffle keeps ptxas from working it out again for each panel.
  DEVICE Blocks(uint32_t first, uint32_t lane) : first_(ptx::shuffle(first, lane)) {}

  uint32_t first_;
};

}  // namespace delta::backward
