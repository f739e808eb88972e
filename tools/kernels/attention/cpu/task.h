// One task: a few dozen query rows that share a KV head, against all the keys that they see.
//
// Queries lie across the lanes of the vectors, so the softmax needs no sum or maximum across lanes.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "attention/checks.h"
#include "cpu/math.h"
#include "cpu/rows.h"
#include "generated/attention_cpu_args.h"

namespace attention::cpu {

using namespace ::cpu;

constexpr int kVectors = kVectorRegisters == 32 ? 4 : 3;
constexpr int kTaskRows = kVectors * kLanes;
constexpr int kBlockKeys = 32;
constexpr int kTogether = 4;  // lines of a product that are summed at once
static_assert(kBlockKeys % kTogether == 0 && kLanes % kTogether == 0);

using Line = Floats[kVectors];  // a number for each of the task's rows

struct Sequence {
  int64_t q_begin, q_length, k_begin, k_length;
};

// out[i] += the sum over j of a[i * line_step + j * depth_step] * b[j]
[[gnu::noinline]] inline void add_product(Line* out, int lines, const float* a, int line_step,
                                          int depth_step, const Line* b, int depth) {
  for (int first = 0; first < lines; first += kTogether, a += kTogether * line_step) {
    Line sums[kTogether] = {};
    for (int j = 0; j < depth; ++j) {
#pragma GCC unroll 16
      for (int n = 0; n < kTogether * kVectors; ++n) {
        const int i = n / kVectors, v = n % kVectors;
        sums[i][v] += a[i * line_step + j * depth_step] * b[j][v];
      }
    }
#pragma GCC unroll 16
    for (int n = 0; n < kTogether * kVectors; ++n) {
      out[first + n / kVectors][n % kVectors] += sums[n / kVectors][n % kVectors];
    }
  }
}

class Task {
 public:
  // The sequence's rows are numbered token by token, and within a token head by head.
  Task(const Args& args, const Sequence& sequence, int64_t kv_head, int64_t first_row)
      : args_(args),
        sequence_(sequence),
        kv_head_(kv_head),
        first_row_(first_row),
        group_(args.heads / args.kv_heads),
        rows_(std::min<int64_t>(kTaskRows, sequence.q_length * group_ - first_row)),
        dim_(args.head_dim) {}

  void run() {
    load_queries();
    std::memset(sums_, 0, vectors_for(dim_) * kLanes * sizeof(Line));
    for (Floats& highest : highest_) highest = Floats{} - FLT_MAX;
    const int64_t keys = visible(rows_ - 1);
    for (int64_t key = 0; key < keys; key += kBlockKeys) {
      const int count = std::min<int64_t>(kBlockKeys, keys - key);
      Line weights[kBlockKeys] = {};
      load_fragment(args_.k, key, count);
      add_product(weights, count, scalars(block_), step(), 1, queries_, dim_);
      mask(weights, key, count);
      weigh(weights, count);
      load_fragment(args_.v, key, count);
      add_product(sums_, dim_, scalars(block_), 1, step(), weights, count);
    }
    store();
  }

 private:
  static constexpr int kRowVectors = vectors_for(kMaxHeadSize);

  int64_t token(int row) const { return sequence_.q_begin + (first_row_ + row) / group_; }
  int64_t head(int row) const { return kv_head_ * group_ + (first_row_ + row) % group_; }

  // How many keys a row sees. Negative counts as none.
  int64_t visible(int row) const {
    const int64_t later_queries = sequence_.q_begin + sequence_.q_length - 1 - token(row);
    return sequence_.k_length - (args_.causal ? later_queries : 0);
  }

  // Between rows of the block. The spare vector spreads a column over the cache's sets.
  int step() const { return (vectors_for(dim_) + 1) * kLanes; }

  void load_queries() {
    std::memset(queries_, 0, dim_ * sizeof(Line));
    for (int row = 0; row < rows_; ++row) {
      row_of(args_.q, {token(row), head(row), 0}, dim_).load(block_);
      for (int d = 0; d < dim_; ++d) scalars(queries_[d])[row] = scalars(block_)[d];
    }
  }

  // The last key is repeated until the products have whole groups of lines.
  void load_fragment(const Tensor<3>& tensor, int64_t key, int count) {
    for (int i = 0; i < count || i % kTogether != 0; ++i) {
      const int64_t token = sequence_.k_begin + key + std::min(i, count - 1);
      row_of(tensor, {token, kv_head_, 0}, dim_).load(block_ + i * step() / kLanes);
    }
  }

  void mask(Line* scores, int64_t key, int count) const {
    for (int row = 0; row < rows_ && visible(row) < key + count; ++row) {
      for (int i = std::max<int64_t>(visible(row) - key, 0); i < count; ++i) {
        scalars(scores[i])[row] = -INFINITY;
      }
    }
  }

  void weigh(Line* scores, int count) {
    const float scale = scale_log2(args_.scale);
    for (int v = 0; v < kVectors; ++v) {
      Floats raised = highest_[v], total = {};
      for (int i = 0; i < count; ++i) raised = larger(raised, scores[i][v]);
      for (int i = 0; i < count; ++i) total += scores[i][v] = exp2((scores[i][v] - raised) * scale);
      if (std::memcmp(&raised, &highest_[v], sizeof raised) != 0) {
        const Floats factor = exp2((highest_[v] - raised) * scale);
        for (int d = 0; d < dim_; ++d) sums_[d][v] *= factor;
        totals_[v] *= factor;
        highest_[v] = raised;
      }
      totals_[v] += total;
    }
  }

  void store() {
    for (int row = 0; row < rows_; ++row) {
      const float total = scalars(totals_)[row];
      Floats values[kRowVectors] = {};
      for (int d = 0; d < dim_ && total != 0; ++d)
        scalars(values)[d] = scalars(sums_[d])[row] / total;
      row_of(args_.output, {token(row), head(row), 0}, dim_).store(values);
      if (!args_.lse.present) continue;
      scalars(values)[0] = args_.scale * scalars(highest_)[row] + std::log(total);
      row_of(args_.lse, {token(row), head(row)}, 1).store(values);
    }
  }

  const Args& args_;
  const Sequence& sequence_;
  const int64_t kv_head_, first_row_, group_;
  const int rows_, dim_;
  Line highest_, totals_ = {};
  Line queries_[kMaxHeadSize], sums_[kMaxHeadSize];
  Floats block_[kBlockKeys * (kRowVectors + 1)];  // of K or V
};

}  // namespace attention::cpu
