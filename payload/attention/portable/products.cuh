// Generated from tools/kernels/attention/portable/products.cuh. Do not edit.
// The forward pass's two products for a block of keys, by tensor cores or in fp32.
#pragma once

#include "attention/pages.cuh"
#include "attention/portable/exact.cuh"
#include "attention/portable/tensor_cores.cuh"

namespace attention {

// The rows of K or V from a job's column `key` on. Those that it must not read are null.
template <class Element>
DEVICE auto keys_from(const Call& call, const Cache& cache, const SharedJob& job, int key) {
  return [&call, &cache, &job, key](int row) -> const Element* {
    if (key + row >= job.columns) return nullptr;
    const int own = job.begin + key + row;
    const Place place =
        call.batch.paged ? locate(call.pages, job.origin, own) : Place{0, job.origin + own};
    if (place.page < 0) return nullptr;
    return row_address<Element>(cache.rows, place.row, job.head) + place.page * cache.page_stride;
  };
}

// V arrives while the scores are computed, and the next K while the sums are.
template <class Element>
struct Products {
  static constexpr int kKeys = 64;

  const Call& call;
  SharedJob& job;
  int warp;
  TiledRows<Element> q{job.tiles(), call.k.size}, k{q.end(), call.k.size}, v{k.end(), call.v.size};

  DEVICE void begin() const {
    q.template copy<4>(0, [&](int row) { return kept_row<Element>(call.q, job, row); });
    k.template copy<4>(0, keys_from<Element>(call, call.k, job, 0));
  }

  DEVICE void add_scores(float (&s)[kKeys / 2], int key) const {
    await_copies();
    v.template copy<4>(0, keys_from<Element>(call, call.v, job, key));
    k.add_abt(s, q, warp, 0);
  }

  DEVICE void add_values(float (&o)[32 * kMostPanels], const float (&s)[kKeys / 2], int key) const {
    await_copies();
    if (key + kKeys < job.columns) {
      k.template copy<4>(0, keys_from<Element>(call, call.k, job, key + kKeys));
    }
    v.add_ab(o, s, 0);
  }
};

template <>
struct Products<float> {
  static constexpr int kKeys = exact::kColumns;

  const Call& call;
  SharedJob& job;
  int warp;

  DEVICE void begin() const {}

  DEVICE void add_scores(float (&s)[kKeys / 2], int key) const {
    const auto queries = [&](int row) {
      return kept_row<float>(call.q, job, kBandRows * warp + row);
    };
    exact::add_abt(s, queries, keys_from<float>(call, call.k, job, key), call.k.size);
  }

  DEVICE void add_values(float (&o)[32 * kMostPanels], const float (&s)[kKeys / 2], int key) const {
    exact::add_ab(o, s, keys_from<float>(call, call.v, job, key), call.v.size);
  }
};

}  // namespace attention
