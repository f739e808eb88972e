// Fibers. A switch saves a few registers and, unlike swapcontext, makes no system call.
#pragma once

#include <sys/mman.h>
#include <ucontext.h>

#include <cstddef>
#include <new>

namespace model {

// Where execution was left.
struct Place {
  void* words[5];
};

[[noreturn, gnu::noinline]] inline void jump(Place& to) { __builtin_longjmp(to.words, 1); }

[[gnu::noinline]] inline void switch_places(Place& from, Place& to) {
  if (!__builtin_setjmp(from.words)) jump(to);
}

// Makes a stack that is never freed. Each jump to the result runs `body` from its beginning, so a
// fiber that was abandoned halfway needs no cleaning up.
inline Place make_fiber(void (*body)()) {
  constexpr size_t kStackBytes = 256 << 10;  // Only the pages in use take memory.
  static Place maker, start;
  static void (*next_body)();
  static size_t made;

  void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (stack == MAP_FAILED) throw std::bad_alloc();
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stack;
  // Staggered, or the tops of all stacks would compete for the same cache sets.
  context.uc_stack.ss_size = kStackBytes - made++ % 32 * 128;
  context.uc_link = nullptr;
  next_body = body;
  void (*entry)() = [] {
    void (*volatile own_body)() = next_body;
    if (!__builtin_setjmp(start.words)) jump(maker);
    own_body();
  };
  makecontext(&context, entry, 0);
  if (!__builtin_setjmp(maker.words)) setcontext(&context);
  return start;
}

}  // namespace model
