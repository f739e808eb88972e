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

#if defined(__x86_64__) && !defined(__CET__)
// A call of `jump` never returns, so the processor mispredicts each return that follows it. This
// makes no call, and keeps the words as the builtins do: frame, instruction and stack pointer.
[[gnu::always_inline]] inline void switch_places(Place& from, Place& to) {
  void **left = from.words, **entered = to.words;
  asm volatile(
      "lea 1f(%%rip), %%rax; mov %%rbp, (%0); mov %%rax, 8(%0); mov %%rsp, 16(%0);"
      "mov (%1), %%rbp; mov 16(%1), %%rsp; jmp *8(%1); 1:"
      : "+D"(left), "+S"(entered)
      :
      : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
        "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10",
        "xmm11", "xmm12", "xmm13", "xmm14", "xmm15",
#ifdef __AVX512F__
        "xmm16", "xmm17", "xmm18", "xmm19", "xmm20", "xmm21", "xmm22", "xmm23", "xmm24", "xmm25",
        "xmm26", "xmm27", "xmm28", "xmm29", "xmm30", "xmm31", "k0", "k1", "k2", "k3", "k4", "k5",
        "k6", "k7",
#endif
        "cc", "memory");
}
#else
[[gnu::noinline]] inline void switch_places(Place& from, Place& to) {
  if (!__builtin_setjmp(from.words)) jump(to);
}
#endif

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
