// The shape of a block that adds up partial sums: see common/column_sums.cuh.
#pragma once

namespace column_sums {

constexpr int kThreads = 512, kColumns = 32;
constexpr int kGroups = kThreads * 4 / kColumns;
using Storage = float[kGroups][kColumns];

constexpr long blocks_for(long size) { return (size + kColumns - 1) / kColumns; }

}  // namespace column_sums
