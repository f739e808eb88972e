// Generated from tools/kernels/attention/cpu/task.h. Do not edit.
// One task of the forward pass: a strip of queries, against all the keys that they see.
#pragma once

#include <cfloat>
#include <cmath>

#include "attention/cpu/strip.h"
#include "cpu/math.h"
#include "generated/attention_cpu_args.h"

namespace attention::cpu {

class Task {
 public:
  Task(const Args& args, const Sequence& sequence, int64_t index, int64_t kv_head,
       int64_t first_row)
      : args_(args),
        index_(index),
        queries_(Side::queries(args, sequence, kv_head)),
        keys_(Side::keys(args, sequence, kv_head)),
        strip_(queries_, first_row, keys_) {}

  void run() {
    strip_.load(q_, args_.q, args_.head_dim);
    clear(sums_, args_.value_dim);
    for (Floats& highest : highest_) highest = Floats{} - FLT_MAX;
    strip_.for_each_block([&](int64_t key, int count) {
      Line weights[kBlockRows] = {};
      load_block(args_.k, args_.k_pages, args_.head_dim, key, count);
      block_.add_dots(weights, q_);
      strip_.mask(weights, key, count, -INFINITY);
      weigh(weights, count);
      load_block(args_.v, args_.v_pages, args_.value_dim, key, count);
      block_.add_weighted(sums_, weights);
    });
    store();
  }

 private:
  void load_block(const Tensor<3>& packed, const Tensor<4>& pages, int size, int64_t first,
                  int count) {
    block_.load(count, size, [&](int i) {
      const int64_t key = first + i;
      if (packed.present) return keys_.row_in(packed, key, size);
      const int64_t page = entry_of(args_.block_table, index_, key / args_.page_size);
      if (page < 0 || page >= args_.pages) return Row{};
      return row_of(pages, {page, key % args_.page_size, keys_.head(key), 0}, size);
    });
  }

  void weigh(Line* scores, int count) {
    const float scale = scale_log2(args_.scale);
    for (int v = 0; v < kVectors; ++v) {
      Floats raised = highest_[v], total = {};
      for (int i = 0; i < count; ++i) raised = larger(raised, scores[i][v]);
      for (int i = 0; i < count; ++i) total += scores[i][v] = exp2((scores[i][v] - raised) * scale);
      if (std::memcmp(&raised, &highest_[v], sizeof raised) != 0) {
        const Floats factor = exp2((highest_[v] - raised) * scale);
        for (int d = 0; d < args_.value_dim; ++d) sums_[d][v] *= factor;
        totals_[v] *= factor;
        highest_[v] = raised;
      }
      totals_[v] += total;
    }
  }

  void store() {
    for (int d = 0; d < args_.value_dim; ++d) {
      for (int v = 0; v < kVectors; ++v) {
        sums_[d][v] = totals_[v] == 0 ? Floats{} : sums_[d][v] / totals_[v];
      }
    }
    strip_.store(sums_, args_.output, args_.value_dim);
    for (int row = 0; row < strip_.rows() && args_.lse.present; ++row) {
      Floats lse = {};
      lse[0] = args_.scale * scalars(highest_)[row] + std::log(scalars(totals_)[row]);
      queries_.row_in(args_.lse, strip_.first() + row).store(&lse);
    }
  }

  const Args& args_;
  const int64_t index_;  // of the sequence
  const Side queries_, keys_;
  const Strip strip_;
  Line highest_, totals_ = {};
  Line q_[kMaxHeadSize], sums_[kMaxHeadSize];
  Block block_;  // of K or V
};

}  // namespace attention::cpu
