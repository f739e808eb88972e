// What every probe kernel is given.
#pragma once

#include "common/tensor_map.h"

namespace probe {

constexpr int kSharedBytes = 65536 - 512;  // Not whole pages, like a real kernel's.

struct Params {
  TensorMap map;  // Over `in` or `out`, with a box of 64 rows of 64 elements.
  uint32_t* in;
  uint32_t* out;
};

}  // namespace probe
