// What both launchers check beyond their generated code.
#pragma once

#include "carry/fold/chain.h"
#include "host/ffi.h"

namespace carry {

template <class Args>
void check_chain(const Args& args) {
  using ffi::require;
  require(args.sums.dtype == DType::kFloat32, "the maps must be in fp32");
  require(args.key_dim <= kMostKeyDim && args.value_dim <= 1 << 12 && args.heads <= 1 << 15 &&
              args.maps <= 1 << 20,
          "the maps are too large, or too many");
  require(args.steps >= 0 && args.steps <= args.maps, "the chain has ", args.maps, " maps, not ",
          args.steps);
  require(args.rows == args.value_dim || args.rows == args.value_dim + args.key_dim,
          "the result must have the rows of a state, or of a map");
  require(args.start.data
              ? args.kept == args.maps && args.steps == args.maps - 1 && args.rows == args.value_dim
              : args.kept == 1 || args.heads == 0,
          "there must be one result, or with a start a state for each map");
}

}  // namespace carry
