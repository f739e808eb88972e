// The tensor maps of a prefill's activations.
#pragma once

#include "host/tensor_map.h"

namespace delta {

// An empty tensor may have no address, yet a map needs a valid one. With no tokens, a call that has
// work has final states.
template <class Args>
void encode_rows(TensorMap& map, Tensor<3> tensor, const Args& args, int64_t heads, int64_t columns,
                 int rows) {
  const uintptr_t state = reinterpret_cast<uintptr_t>(args.output_state.data);
  if (args.tokens == 0) tensor.data = reinterpret_cast<void*>(state / 16 * 16);
  // The next head's row would leave L2 before its own block came for it.
  cuda::encode_ragged_tiles(map, tensor, args.tokens, heads, columns, rows, columns < 128);
}

}  // namespace delta
