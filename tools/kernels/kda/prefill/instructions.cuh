// The copies and the state's products, by the best instructions that the card has.
#pragma once

#include "ptx/thread.cuh"

#if PTX_ARCH == 900
#include "kda/prefill/sm90/copies.cuh"
#include "kda/prefill/sm90/products.cuh"
#else
#include "kda/prefill/sm80/copies.cuh"
#include "kda/prefill/sm80/products.cuh"
#endif
