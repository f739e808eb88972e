// One thread's share of a pass, token by token. residuals/portable/ gives the formulas.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "generated/residuals_cpu_args.h"
#include "residuals/checks.h"
#include "residuals/cpu/rows.h"

namespace residuals::cpu {

class Worker {
 public:
  explicit Worker(const Args& args)
      : args_(args),
        sources_(args.sources),
        queries_(args.query_count),
        x_(sources_ + args.prior.present, args.width),
        w_(queries_, args.width),
        g_(backward() ? queries_ : 0, args.width),
        grad_w_(backward() ? queries_ : 0, args.width),
        result_(1, args.width),
        entries_(queries_ * sources_) {
    for (int q = 0; q < queries_; ++q) row_of(args.queries, {q, 0}, args.width).load(w_[q]);
  }

  void process(int64_t token) {
    x_.load(0, sources_, args_.blocks, token);
    if (backward()) g_.load(0, queries_, args_.grad_out, token);
    for (int n = 0; n < sources_; ++n) {
      r_[n] = 1 / std::sqrt(x_.dot(x_[n], x_[n]) / args_.width + static_cast<float>(args_.eps));
      for (int q = 0; q < queries_; ++q) entry(q, n).logit = x_.dot(w_[q], x_[n]) * r_[n];
    }
    if (args_.prior.present) merge(token);
    else
      for (int q = 0; q < queries_; ++q) attend(q, token);
    if (backward()) propagate(token);
  }

  // Adds the queries' gradient since the last call to `sums`, which keeps each fp32 sum short.
  void flush(float* sums) {
    for (int q = 0; q < queries_; ++q) {
      float* terms = scalars(grad_w_[q]);
      for (int i = 0; i < args_.width; ++i) *sums++ += std::exchange(terms[i], 0.0f);
    }
  }

 private:
  struct Entry {
    float logit, weight, grad_logit;
  };

  bool backward() const { return args_.grad_out.present; }
  Entry& entry(int q, int n) { return entries_[q * sources_ + n]; }

  void store(const Tensor<3>& tensor, int row, int64_t token) {
    row_of(tensor, {row, token, 0}, args_.width).store(result_[0]);
  }

  void attend(int q, int64_t token) {
    Entry* row = &entry(q, 0);
    float top = -INFINITY, total = 0;
    for (int n = 0; n < sources_; ++n) top = std::max(top, row[n].logit);
    for (int n = 0; n < sources_; ++n) total += row[n].weight = std::exp(row[n].logit - top);
    for (int n = 0; n < sources_; ++n) row[n].weight /= total;
    if (backward()) {
      float grad_dots[kMostSources], mean = 0;
      for (int n = 0; n < sources_; ++n) {
        grad_dots[n] = x_.dot(g_[q], x_[n]);
        mean += row[n].weight * grad_dots[n];
      }
      const float grad_lse = float_in(args_.grad_lse, q, token);
      for (int n = 0; n < sources_; ++n) {
        row[n].grad_logit = row[n].weight * (grad_dots[n] - mean + grad_lse);
      }
    } else {
      x_.assign(result_[0], row[0].weight, x_[0]);
      for (int n = 1; n < sources_; ++n) x_.add(result_[0], row[n].weight, x_[n]);
      store(args_.out, q, token);
      float_in(args_.lse, q, token) = top + std::log(total);
    }
  }

  void merge(int64_t token) {
    x_.load(1, 1, args_.prior, token);
    Entry& only = entry(0, 0);
    const float gap = only.logit - float_in(args_.prior_lse, 0, token);
    const float rest = 1 / (1 + std::exp(gap));
    only.weight = 1 / (1 + std::exp(-gap));
    if (backward()) {
      x_.add(x_[1], -1, x_[0]);
      only.grad_logit = -only.weight * rest * x_.dot(g_[0], x_[1]);
      float_in(args_.grad_prior_lse, 0, token) = -only.grad_logit;
      x_.assign(result_[0], rest, g_[0]);
      store(args_.grad_prior, 0, token);
    } else {
      x_.assign(result_[0], only.weight, x_[0]);
      x_.add(result_[0], rest, x_[1]);
      store(args_.out, 0, token);
    }
  }

  // From the weights and the logits' gradients to those of the sources and the queries.
  void propagate(int64_t token) {
    for (int n = 0; n < sources_; ++n) {
      float own = 0;
      for (int q = 0; q < queries_; ++q) own -= entry(q, n).grad_logit * entry(q, n).logit;
      x_.assign(result_[0], own * r_[n] * r_[n] / args_.width, x_[n]);
      for (int q = 0; q < queries_; ++q) {
        const float c = entry(q, n).grad_logit * r_[n];
        x_.add(result_[0], entry(q, n).weight, g_[q]);
        x_.add(result_[0], c, w_[q]);
        x_.add(grad_w_[q], c, x_[n]);
      }
      store(args_.grad_blocks, n, token);
    }
  }

  const Args& args_;
  int sources_, queries_;
  WideRows x_, w_, g_, grad_w_, result_;  // A merge has the prior result after its source.
  float r_[kMostSources];
  std::vector<Entry> entries_;
};

}  // namespace residuals::cpu
