// Coordinates in a map whose tiles can end at any token: see host/tensor_map.h.
#pragma once

#include "ptx/tma.cuh"

// From `token` on. Only the first `rows` rows of the tile lie inside the map.
DEVICE ptx::Coordinates ragged_tile(int token, int rows, int head, int column) {
  return {column, kRaggedWindow - rows, head, token + rows, kRaggedWindow};
}
