// The host model's ptx/copy.cuh.
#pragma once

#include "ptx/thread.cuh"

namespace model {

void wait_copies(int pending);

}  // namespace model

namespace ptx {

void copy_async(uint32_t shared, const void* global, bool wanted);
void commit_copies();

template <int kPending>
void wait_copies() {
  model::wait_copies(kPending);
}

}  // namespace ptx
