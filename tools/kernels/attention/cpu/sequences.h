// The sequences of a call, and which of their queries and keys see each other.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/offsets.h"

namespace attention::cpu {

using namespace ::cpu;

struct Sequence {
  int64_t q_begin, q_length, k_begin, k_length;
};

// The call's sequences in order, and then the padding. That is four more, which have only queries
// or only keys.
template <class Args>
std::vector<Sequence> read_sequences(const Args& args) {
  const int64_t count = args.sequences;
  const std::vector<int64_t> q = read_offsets(args.cu_seqlens_q, count, args.q_tokens);
  const std::vector<int64_t> k = read_offsets(args.cu_seqlens_k, count, args.k_tokens);
  std::vector<Sequence> sequences;
  for (int64_t i = 0; i < count; ++i) {
    sequences.push_back({q[i], q[i + 1] - q[i], k[i], k[i + 1] - k[i]});
  }
  sequences.push_back({0, q[0], 0, 0});
  sequences.push_back({q[count], args.q_tokens - q[count], 0, 0});
  sequences.push_back({0, 0, 0, k[0]});
  sequences.push_back({0, 0, k[count], args.k_tokens - k[count]});
  return sequences;
}

struct Span {
  int64_t begin, end;
};

// A sequence's queries, or its keys, that belong to one KV head. Its rows are numbered token by
// token, and within a token head by head.
class Side {
 public:
  template <class Args>
  static Side queries(const Args& args, const Sequence& sequence, int64_t kv_head) {
    const int64_t group = args.heads / args.kv_heads;
    return {sequence.q_begin, sequence.q_length, kv_head, group, args.keys_before, args.keys_after};
  }

  template <class Args>
  static Side keys(const Args& args, const Sequence& sequence, int64_t kv_head) {
    return {sequence.k_begin, sequence.k_length, kv_head, 1, args.keys_after, args.keys_before};
  }

  int64_t rows() const { return tokens_ * heads_; }
  int64_t token(int64_t row) const { return begin_ + row / heads_; }
  int64_t head(int64_t row) const { return kv_head_ * heads_ + row % heads_; }

  Row row_in(const Tensor<3>& tensor, int64_t row, int size) const {
    return row_of(tensor, {token(row), head(row), 0}, size);
  }
  Row row_in(const Tensor<2>& tensor, int64_t row) const {
    return row_of(tensor, {token(row), head(row)}, 1);
  }

  // The rows of the other side that a row meets. Neither end falls as the row rises, and the spans
  // of consecutive rows leave no gap.
  Span partners(int64_t row, const Side& other) const {
    const int64_t own = row / heads_ + other.tokens_ - tokens_;
    return {clamped(own - before_, 0, other.tokens_) * other.heads_,
            clamped(own + after_ + 1, 0, other.tokens_) * other.heads_};
  }

 private:
  Side(int64_t begin, int64_t tokens, int64_t kv_head, int64_t heads, int64_t before, int64_t after)
      : begin_(begin),
        tokens_(tokens),
        kv_head_(kv_head),
        heads_(heads),
        before_(before),
        after_(after) {}

  int64_t begin_, tokens_, kv_head_, heads_, before_, after_;
};

}  // namespace attention::cpu
