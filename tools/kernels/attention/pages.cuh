// Finds a key in a paged cache.
#pragma once

#include "attention/call.h"
#include "common/access.cuh"

namespace attention {

struct Place {
  int page;  // negative if the table names none
  int row;
};

DEVICE Place locate(const Pages& pages, int sequence, int key) {
  const int entry = divide(key, pages.by_size);
  const uint64_t page = entry_of(pages.table, sequence, entry);
  return {page < static_cast<uint32_t>(pages.count) ? static_cast<int>(page) : -1,
          key - entry * pages.size};
}

}  // namespace attention
