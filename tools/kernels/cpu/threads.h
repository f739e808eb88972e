// A parallel loop whose threads live for one call, so that none is missing after a fork.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <vector>

#include "cpu/cores.h"

namespace cpu {

// Calls body(0) to body(count - 1), starting them in order. The body must not throw.
template <typename Body>
void parallel_for(int64_t count, int64_t threads, const Body& body) {
  std::atomic<int64_t> next{0};
  auto drain = [&] {
    for (int64_t index = next++; index < count; index = next++) body(index);
  };
  const auto entry = [](void* work) -> void* {
    (*static_cast<decltype(drain)*>(work))();
    return nullptr;
  };

  if (threads <= 1) return drain();
  std::vector<pthread_t> helpers(threads - 1);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  undo_openmp_binding(attributes);
  size_t started = 0;
  // Where the system refuses a thread, those already running do its share.
  while (started < helpers.size() &&
         !pthread_create(&helpers[started], &attributes, entry, &drain)) {
    ++started;
  }
  pthread_attr_destroy(&attributes);
  drain();
  while (started > 0) pthread_join(helpers[--started], nullptr);
}

}  // namespace cpu
