// The two Gram warps. With D_ij = c_i / c_j on and below the diagonal and 0 above it:
//
//   A = -(D * K K^T) diag(beta)        P = scale * (D * Q K^T) diag(beta)
//
// One loads K and forms A, the other loads Q and forms P. They run the same instructions, since
// the instruction cache has no room for two copies.
//
// In a reverse scan P has no beta, and A has it on the left.
#pragma once

#include "delta/row_norms.cuh"
#include "gdn/prefill/portable/shared.cuh"
#include "mma/sm80/copies.cuh"
#include "mma/sm80/product.cuh"

namespace gdn {

template <class Config>
struct Gram {
  using Element = typename Config::Element;
  static constexpr bool kReverse = Config::Traits::kReverse;

  const SharedStorage& shared;
  const Args& args;
  const LaunchPlan& plan;
  bool queries;  // or keys

  DEVICE int blocks() const { return static_cast<int>(args.key_dim) / 16; }
  DEVICE float* norms() const { return shared->norms[queries]; }

  DEVICE bool needed(Pass pass) const {
    if (kReverse) return !queries || pass != Pass::kTransition;
    return !queries || (Config::Traits::kWindowChunks == 0 && pass == Pass::kOutputs);
  }

  // False at the end of the work.
  DEVICE bool start_loading(uint32_t n) const {
    const Pass pass = shared.await(n);
    if (pass == Pass::kEnd) return false;
    if (n >= shared.layout.stages) shared->consumed.wait(n - shared.layout.stages);
    if (!needed(pass)) return true;
    const Chunk& chunk = shared.chunk(n);
    const portable::Rows rows{queries ? args.q : args.k, chunk.token,
                              queries ? chunk.q_head : chunk.k_head, chunk.length};
    portable::start_loading<Config::kMostKeyDim / 64>(shared.k_or_q(n, queries), rows,
                                                      args.key_dim);
    return true;
  }

  // Folding a tiny or huge key's norm into U would leave fp16's range. So its power of two goes
  // into the key, which rounds nothing, and `norms` keeps the rest.
  DEVICE void rescale_keys(Tile* tiles) const {
    constexpr uint32_t kExponent = 0x7f800000, kOne = 0x3f800000;
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      const int row = 32 * half + lane_index();
      const uint32_t bits = ptx::to_bits(norms()[row]);
      const uint32_t power = ptx::pack<ptx::Fp16>(ptx::from_bits(bits & kExponent), 0);
      norms()[row] = ptx::from_bits((bits & ~kExponent) | kOne);
#pragma unroll 4
      for (int index = 0; index < 2 * blocks(); ++index) {
        char* tile = reinterpret_cast<char*>(&tiles[index / 8]);
        auto& at =
            *reinterpret_cast<portable::Piece*>(tile + portable::piece_offset(row, index % 8));
        portable::Piece piece = at;
        for (uint32_t& pair : piece.pairs) pair = ptx::add_multiple_fp16<0>(0, pair, power);
        at = piece;
      }
    }
    ptx::sync_warp();
  }

  DEVICE void fold_norms(Gates& gates, Tile* tiles) const {
    portable::sum_squares<Element>(
        tiles, blocks(), [&](int row, float sum) { norms()[row] = reciprocal_norm(sum); });
    ptx::sync_warp();
    if (!is_bf16(Element{}) && (kReverse || !queries)) rescale_keys(tiles);
    const int pair = lane_index();
    const float x = norms()[2 * pair], y = norms()[2 * pair + 1];
    auto scale = [&](ColumnVector& vector) {
      vector.pair(pair) = {vector.pair(pair).x * x, vector.pair(pair).y * y};
    };
    scale(queries ? gates.query_read : gates.key_read);
    if (queries) return;
    scale(gates.key_write);
    ptx::Float2& logs = gates.column_log.pair(pair);
    logs = {logs.x - ptx::log2(x), logs.y - ptx::log2(y)};
  }

  // `key_read` has beta and the norm, which become the factors of A's rows.
  DEVICE void apply_betas(Gates& gates) const {
    const ptx::Float2 factors = gates.key_read.pair(lane_index());
    const ptx::Float2 logs = gates.row_log.pair(lane_index());
    norms()[2 * lane_index()] = factors.x, norms()[2 * lane_index() + 1] = factors.y;
    gates.key_read.pair(lane_index()) = {-factors.x * ptx::exp2(logs.x),
                                         -factors.y * ptx::exp2(logs.y)};
  }

  DEVICE void store_decayed(Tile& tile, Gates& gates, portable::Triangle& gram) const {
    const int below = lane_index() / 4 - lane_index() % 4 * 2;
    const uint32_t triangle = below > 0 ? ~0u : below == 0 ? 0xffffu : 0;
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      RowFactors logs, factors;
      for (int lower = 0; lower < 2; ++lower) {
        const int token = 16 * row + 8 * lower + lane_index() / 4;
        logs[lower] = gates.row_log[token];
        factors[lower] = (queries ? plan.scale : -1.0f) * norms()[token];
      }
#pragma unroll
      for (int column = 0; column <= row; ++column) {
        const ColumnVector::Fragment column_logs = gates.column_log.of_block(column);
        Fragment block = {};
#pragma unroll
        for (int quarter = 0; quarter < 4; ++quarter) {
          if (row == column && quarter == kTopRight) continue;
          const float* sums = &gram.at(row, column)[2 * quarter];
          const float log = logs[quarter % 2], factor = factors[quarter % 2];
          const float x = sums[0] * factor * ptx::exp2(log - column_logs.of_quarter(quarter).x);
          const float y = sums[1] * factor * ptx::exp2(log - column_logs.of_quarter(quarter).y);
          block[quarter] = queries ? ptx::pack<Element>(x, y) : ptx::pack<ptx::Fp16>(x, y);
          if (row == column && quarter != kBottomLeft) block[quarter] &= triangle;
        }
        store_fragment(block, tile, queries ? column : row, queries ? row : column);
      }
    }
  }

  DEVICE void process(uint32_t n, bool wanted) const {
    Tile* tiles = shared.k_or_q(n, queries);
    shared->gates_ready.wait(n);
    ptx::sync_warp();
    if (wanted && args.l2norm) fold_norms(shared.gates(n), tiles);
    if (kReverse && !queries) apply_betas(shared.gates(n));
    shared->loaded.arrive(n);
    if (wanted) {
      shared->loaded.wait(n);
      portable::Triangle gram = {};
      gram.add_gram<Element>(tiles, shared.k_or_q(n, false), blocks());
      const uint32_t depth = shared.layout.matrix_stages;
      if (n >= depth) shared->matrices_used.wait(n - depth);
      store_decayed(*shared.t_or_p(n, queries), shared.gates(n), gram);
    }
    (queries ? shared->matrices_ready : shared->gram_ready).arrive(n);
  }

  // With three stages, a chunk's copies run during the work on the one before.
  DEVICE void run() const {
    norms()[lane_index()] = norms()[32 + lane_index()] = 1.0f;
    const uint32_t ahead = shared.layout.stages == 3;
    bool more = true;
    for (uint32_t next = 0;; ++next) {
      more = more && start_loading(next);
      ptx::commit_copies();
      if (next < ahead) continue;
      const Pass pass = shared.await(next - ahead);
      if (pass == Pass::kEnd) return;
      if (ahead) ptx::wait_copies<1>();
      else ptx::wait_copies<0>();
      process(next - ahead, needed(pass));
    }
  }
};

}  // namespace gdn
