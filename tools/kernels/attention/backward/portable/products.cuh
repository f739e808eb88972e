// A job's products, by tensor cores or in fp32. `which` is 0 for the first operands, and 1 for the
// second.
#pragma once

#include "attention/backward/pass.cuh"
#include "attention/backward/portable/parameters.h"
#include "attention/portable/exact.cuh"
#include "attention/portable/tensor_cores.cuh"

namespace attention {

template <class Element, class P>
struct Operands {
  const Call& call;
  SharedJob& job;
  int warp;

  DEVICE int size(int which) const { return which ? call.v.size : call.k.size; }

  DEVICE auto kept(int which, int first_row) const {
    return [this, which, first_row](int row) {
      return kept_row<Element>(P::kept(call, which), job, first_row + row);
    };
  }

  DEVICE auto streamed(int which, const Steps<P>& steps) const {
    return [this, which, &steps](int row) -> const Element* {
      if (row >= steps.rows()) return nullptr;
      const int token = job.origin + job.begin + steps.column + row;
      return row_address<Element>(P::streamed(call, which), token, job.head + steps.head);
    };
  }
};

template <class Element, class P>
struct Products : Operands<Element, P> {
  using Operands<Element, P>::job, Operands<Element, P>::size;
  static constexpr bool kShareTiles = P::kColumns <= 32;

  DEVICE TiledRows<Element> kept_tiles(int which) const {
    return {job.tiles() + (which ? divide_up(size(0), 64) : 0), size(which)};
  }

  DEVICE TiledRows<Element> streamed_tiles(int which) const {
    return {kept_tiles(1).end() + (which && !kShareTiles ? kept_tiles(0).panels() : 0),
            size(which)};
  }

  DEVICE static int first_block(int which) { return kShareTiles ? 2 * which : 0; }

  DEVICE void keep(int which) const { kept_tiles(which).template copy<4>(0, this->kept(which, 0)); }

  DEVICE void fetch(int which, const Steps<P>& steps) const {
    streamed_tiles(which).template copy<P::kColumns / 16>(first_block(which),
                                                          this->streamed(which, steps));
  }

  DEVICE static void await() { await_copies(); }

  template <int kCount>
  DEVICE void add_abt(float (&s)[kCount], int which, const Steps<P>&) const {
    streamed_tiles(which).add_abt(s, kept_tiles(which), this->warp, first_block(which));
  }

  template <int kSums, int kCount>
  DEVICE void add_ab(float (&sums)[kSums], const float (&s)[kCount], int which,
                     const Steps<P>&) const {
    streamed_tiles(which).add_ab(sums, s, first_block(which));
  }
};

template <class P>
struct Products<float, P> : Operands<float, P> {
  DEVICE static void keep(int) {}
  DEVICE static void fetch(int, const Steps<P>&) {}
  DEVICE static void await() {}

  template <int kCount>
  DEVICE void add_abt(float (&s)[kCount], int which, const Steps<P>& steps) const {
    exact::add_abt(s, this->kept(which, kBandRows * this->warp), this->streamed(which, steps),
                   this->size(which));
  }

  template <int kSums, int kCount>
  DEVICE void add_ab(float (&sums)[kSums], const float (&s)[kCount], int which,
                     const Steps<P>& steps) const {
    exact::add_ab(sums, s, this->streamed(which, steps), this->size(which));
  }
};

}  // namespace attention
