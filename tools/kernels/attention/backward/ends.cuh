// The kernels before and after the passes. A block takes kEndRows tokens of one head, with eight
// lanes for each.
#pragma once

#include "attention/backward/key_jobs.cuh"
#include "attention/query_jobs.cuh"
#include "attention/rows.cuh"

namespace attention {

struct EndRow {
  int token, head, lane = ptx::thread_index() % 8;

  DEVICE EndRow(uint32_t block, uint32_t heads)
      : token(block / heads * kEndRows + ptx::thread_index() / 8), head(block % heads) {}
};

DEVICE RowTerms* terms_at(const Call& call, int token, int head) {
  return ptx::in_global_memory(call.terms) + (int64_t{head} * call.batch.q_tokens + token);
}

// Those of a query that does not exist, or that sees no key. Its weights are all zeros.
DEVICE RowTerms no_terms() { return {-minus_infinity(), 0}; }

DEVICE Float4* q_sums_at(const Call& call, int token, int head, int panel) {
  const int64_t row = (int64_t{head} * call.q_panels + panel) * call.batch.q_tokens + token;
  return reinterpret_cast<Float4*>(ptx::in_global_memory(call.q_sums) + row * kSumColumns);
}

// Where such a row has the four sums that a lane of a quad holds for a block of 16 columns. Odd
// tokens swap neighbouring blocks, which keeps two rows in different banks of shared memory.
DEVICE uint32_t sum_piece(uint32_t token, uint32_t block, uint32_t lane) {
  return 4 * (block ^ token % 2) + lane;
}

template <class Element>
DEVICE float dot_of_pieces(const Tile::Piece& a, const Tile::Piece& b) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (sizeof(Element) == 4) {
      sum += ptx::from_bits(a.pairs[i]) * ptx::from_bits(b.pairs[i]);
    } else {
      const ptx::Float2 x = ptx::unpack<Element>(a.pairs[i]), y = ptx::unpack<Element>(b.pairs[i]);
      sum += x.x * y.x + x.y * y.y;
    }
  }
  return sum;
}

// The first block makes the schedules. The others make each query's terms, and clear its sums.
template <class Element, int kBands>
DEVICE void prepare(const Call& call) {
  const Batch& batch = call.batch;
  ptx::allow_next_kernel();
  if (ptx::block_index() == 0) {
    const int warp = warp_index();
    const Splits none{};
    if (warp == 0) make_schedule(*call.key_jobs, batch, KeyDivider<kBands>{call});
    if (warp == 1) make_schedule(*call.query_jobs, batch, QueryDivider<kBands>{batch, none});
    return;
  }
  const EndRow row(ptx::block_index() - 1, batch.heads);
  const int token = lesser(row.token, batch.q_tokens - 1);
  const float lse = *row_address<float>(call.lse, token, row.head);
  const float grad_lse = *row_address<float>(call.grad_lse, token, row.head);
  const auto pieces = [&](const Tensor<3>& tensor) {
    return reinterpret_cast<const Tile::Piece*>(row_address<Element>(tensor, token, row.head));
  };
  const Tile::Piece *output = pieces(call.output.rows), *slope = pieces(call.output.gradient);
  const int count = call.output.size * sizeof(Element) / sizeof(Tile::Piece);
  float dot = 0;
#pragma unroll 1
  for (int first = row.lane; first < count; first += 16) {
    const int second = lesser(first + 8, count - 1);
    const Tile::Piece loaded[] = {output[first], slope[first], output[second], slope[second]};
    const float more = dot_of_pieces<Element>(loaded[2], loaded[3]);
    dot += dot_of_pieces<Element>(loaded[0], loaded[1]) + (first + 8 < count ? more : 0);
  }
  dot = sum_over_lanes<8>(dot);
  if (row.token >= batch.q_tokens) return;
  if (row.lane == 0) {
    constexpr float kLog2E = 1.44269504088896f;
    *terms_at(call, token, row.head) =
        lse == minus_infinity() ? no_terms() : RowTerms{lse * kLog2E, dot - grad_lse};
  }
  for (int panel = 0; panel < call.q_panels; ++panel) {
    Float4* sums = q_sums_at(call, token, row.head, panel);
    sums[row.lane] = sums[row.lane + 8] = {};
  }
}

template <class Element>
DEVICE void round_q_sums(const Call& call, const EndRow& row) {
  if (row.token >= call.batch.q_tokens) return;
  Element* out = row_address<Element>(call.q.gradient, row.token, row.head);
  for (int block = row.lane; 16 * block < call.q.size; block += 8) {
    const Float4* sums =
        q_sums_at(call, row.token, row.head, block / 4) + sum_piece(row.token, block % 4, 0);
    const Float4 quad[] = {sums[0], sums[1], sums[2], sums[3]};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Tile::Piece piece;
#pragma unroll
      for (int lane = 0; lane < 4; ++lane) {
        const float* pair = quad[lane].of + 2 * half;
        piece.pairs[lane] = ptx::pack<Element>(call.scale * pair[0], call.scale * pair[1]);
      }
      if (16 * block + 8 * half < call.q.size) {
        reinterpret_cast<Tile::Piece*>(out)[2 * block + half] = piece;
      }
    }
  }
}

template <class Element>
DEVICE void add_parts(const Call& call, const Tensor<3>& sums, const Operand& operand,
                      const EndRow& row) {
  const Schedule& schedule = *ptx::in_global_memory(call.key_jobs);
  if (row.token < schedule.first_token || row.token >= schedule.end_token) return;
  for (int column = 4 * row.lane; column < operand.size; column += 32) {
    Float4 total{};
#pragma unroll 4
    for (int part = 0; part < call.head_parts; ++part) {
      const float* from =
          row_address<float>(sums, part * call.batch.k_tokens + row.token, row.head);
      const Float4 more = *reinterpret_cast<const Float4*>(from + column);
      for (int i = 0; i < 4; ++i) total.of[i] += more.of[i];
    }
    store_four(row_address<Element>(operand.gradient, row.token, row.head) + column, total);
  }
}

// Rounds the gradients that were summed in fp32.
template <class Element>
DEVICE void finish(const Call& call) {
  const Batch& batch = call.batch;
  const int q_blocks = call.q_sums ? divide_up(batch.q_tokens, kEndRows) * batch.heads : 0;
  if (ptx::block_index() >= q_blocks) {
    const EndRow row(ptx::block_index() - q_blocks, batch.kv_heads);
    add_parts<Element>(call, call.k_sums, call.k, row);
    add_parts<Element>(call, call.v_sums, call.v, row);
  } else if constexpr (sizeof(Element) == 2) {
    round_q_sums<Element>(call, EndRow(ptx::block_index(), batch.heads));
  }
}

}  // namespace attention
