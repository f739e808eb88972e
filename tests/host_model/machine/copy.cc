// cp.async. A copy poisons its destination at once, and lands only when its thread waits for it.
#include "ptx/copy.cuh"

#include <cstring>

#include "machine/machine.h"

namespace model {

void wait_copies(int pending) {
  yield();
  auto& copies = current->copies;
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->group < current->copy_groups - pending; ++copy) {
    if (!is_poisoned(copy->shared, 16)) fail("shared memory was written during a copy to it");
    if (copy->global) std::memcpy(copy->shared, copy->global, 16);
    else std::memset(copy->shared, 0, 16);
  }
  copies.erase(copies.begin(), copy);
}

}  // namespace model

namespace ptx {
using namespace model;

void copy_async(uint32_t shared, const void* global, bool wanted) {
  if (reinterpret_cast<uintptr_t>(global) % 16) fail("an asynchronous copy is misaligned");
  uint8_t* destination = shared_at(shared, 16, 16);
  std::memset(destination, kPoison, 16);
  current->copies.push_back({destination, wanted ? global : nullptr, current->copy_groups});
}

void commit_copies() { ++current->copy_groups; }

}  // namespace ptx
