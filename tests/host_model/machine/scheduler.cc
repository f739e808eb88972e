// Runs a grid, whose blocks start in any order. Warps stand in one line and the first that can run
// does; now and then one is sent to the front or the back. Most launches also hold one block, or
// one warp of each block, back, so that the others race as far ahead as the barriers allow.
#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <memory>
#include <mutex>

#include "machine/machine.h"

namespace model {
namespace {

constexpr int kMaxResidentBlocks = 4;
constexpr int kRegistersPerSm = 65536;
constexpr size_t kGuardBytes = 1 << 20;
constexpr size_t kWindowBytes = 256 << 10;

// Holds one block at a time. Its stacks and memory serve every launch.
struct Processor {
  std::vector<Place> fibers;
  uint8_t* window = nullptr;  // Shared memory lies at its end, between inaccessible pages.
  std::vector<uint8_t> fenced_shared;
  std::unique_ptr<Block> block;
};

struct Grid {
  const Kernel* kernel;
  const void* parameter;
  int blocks, threads, shared_bytes;
  std::vector<int> unstarted;
  std::vector<Warp*> line;
  int held_block = -1, held_warp = -1;
  bool holds_a_claimant = false;  // The held block is then one that has just made a claim.
  bool deadlocked = false;
  std::string failure;
};

std::mutex one_launch_at_a_time;
Processor processors[kMaxResidentBlocks];
Grid grid;
uint64_t random_state;
Place scheduler, launch_failed;
thread_local bool launching;

// A turn runs runnable lanes of one warp, each until it next stops.
uint32_t lanes_left;
bool lanes_descend;

[[gnu::always_inline]] inline Place& next_place() {
  if (!lanes_left) return scheduler;
  const int lane = lanes_descend ? 31 - __builtin_clz(lanes_left) : __builtin_ctz(lanes_left);
  lanes_left &= ~(1u << lane);
  current = &this_warp().threads[lane];
  return current->place;
}

uint32_t own_lane() { return uint32_t(current->index) % kLanes; }
uint32_t own_bit() { return 1u << own_lane(); }

[[gnu::always_inline]] inline void pass_turn() {
  Place& own = current->place;
  switch_places(own, next_place());
}

[[gnu::always_inline]] inline void fall_asleep(const void* object) {
  Thread& thread = *current;
  Warp& warp = *thread.warp;
  const uint32_t bit = own_bit();
  thread.awaited = object;
  warp.runnable &= ~bit;
  warp.sleeping |= bit;
}

[[gnu::noinline]] void finish_collective(Warp& warp) {
  warp.gathered = 0;
  warp.operation();
  warp.runnable = ~0u;
  warp.sleeping = 0;
}

[[noreturn, gnu::noinline]] void fail_collective() { fail("lanes meet in different collectives"); }
[[noreturn, gnu::noinline]] void report_missing_lanes() { report_deadlock("the rest of its warp"); }

void run_thread() {
  grid.kernel->run(grid.parameter);
  if (!current->copies.empty()) fail("a thread ended with a copy in flight");
  this_warp().runnable &= ~own_bit();
  this_warp().alive &= ~own_bit();
  jump(next_place());
}

void take_turn(Warp& warp) {
  current = warp.threads;
  lanes_left = warp.runnable;
  // Now and then the warp diverges, and some lanes fall behind.
  if (const uint32_t some = random_below(4) ? 0 : lanes_left & random_below(~0u)) lanes_left = some;
  lanes_descend = random_below(2);
  switch_places(scheduler, next_place());
  if (warp.fenced) std::memcpy(warp.block->fenced_shared, warp.block->shared, grid.shared_bytes);
  warp.fenced = false;
}

void* library_of(void* address) {
  Dl_info found;
  return dladdr(address, &found) ? found.dli_fbase : nullptr;
}

// Offsets into the kernel's library, which the Python side turns into source lines.
std::string call_stack() {
  void* frames[32];
  const int count = backtrace(frames, 32);
  void *kernels = library_of(reinterpret_cast<void*>(grid.kernel->run)), *own = library_of(&grid);
  std::string text = "<stack";
  for (int i = 1; i < count; ++i) {
    if (library_of(frames[i]) != kernels) continue;
    // A return address lies just past its call, but the address of a crash is exact.
    const bool called = library_of(frames[i - 1]) == kernels || library_of(frames[i - 1]) == own;
    text += format(" %tx", static_cast<char*>(frames[i]) - static_cast<char*>(kernels) - called);
  }
  return text + ">";
}

// Turns a crash of a kernel thread into a failed launch.
struct SignalCatcher {
  static constexpr int kSignals[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};
  static inline struct sigaction previous[NSIG];

  static void handle(int signal) {
    if (!launching) return void(sigaction(signal, &previous[signal], nullptr));
    if (signal == SIGFPE) fail("integer division by zero");
    if (signal == SIGSEGV || signal == SIGBUS) fail("a memory access is out of bounds");
    fail("an array index is out of bounds, or an access is misaligned");
  }

  SignalCatcher() {
    struct sigaction action = {};
    action.sa_handler = handle;
    action.sa_flags = SA_NODEFER;  // The handler leaves by a jump.
    for (int signal : kSignals) sigaction(signal, &action, &previous[signal]);
    launching = true;
  }

  ~SignalCatcher() {
    launching = false;
    for (int signal : kSignals) sigaction(signal, &previous[signal], nullptr);
  }
};

uint8_t* map_guarded_window() {
  void* all =
      mmap(nullptr, kWindowBytes + 2 * kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  uint8_t* window = static_cast<uint8_t*>(all) + kGuardBytes;
  if (all == MAP_FAILED || mprotect(window, kWindowBytes, PROT_READ | PROT_WRITE))
    throw std::bad_alloc();
  return window;
}

void start_block(Processor& processor) {
  if (!processor.window) processor.window = map_guarded_window();
  while (int(processor.fibers.size()) < grid.threads)
    processor.fibers.push_back(make_fiber(run_thread));
  std::memset(processor.window, kPoison, kWindowBytes);
  processor.fenced_shared.assign(grid.shared_bytes, kPoison);

  Block& block = *(processor.block = std::make_unique<Block>());
  std::swap(grid.unstarted[random_below(grid.unstarted.size())], grid.unstarted.back());
  block.index = grid.unstarted.back();
  grid.unstarted.pop_back();
  block.shared = processor.window + (kWindowBytes - grid.shared_bytes) / 1024 * 1024;
  block.fenced_shared = processor.fenced_shared.data();
  block.shared_bytes = grid.shared_bytes;
  block.warps_alive = grid.threads / kLanes;
  block.warps.resize(block.warps_alive);
  const int registers = kRegistersPerSm / (grid.kernel->max_threads * grid.kernel->blocks_per_sm);
  for (int index = 0; index < grid.threads; ++index) {
    Warp& warp = block.warps[index / kLanes];
    warp.threads[index % kLanes] = {processor.fibers[index], &warp, index, nullptr};
    if (index % kLanes) continue;
    warp.block = &block;
    warp.index = index / kLanes;
    warp.runnable = warp.alive = ~0u;
    warp.registers = std::min(registers / 8 * 8, 256);
    grid.line.insert(grid.line.begin() + random_below(grid.line.size() + 1), &warp);
  }
}

void finish_warp(Warp& warp) {
  if (!warp.products.empty()) fail("the warp ended with a wgmma in flight");
  grid.line.erase(std::find(grid.line.begin(), grid.line.end(), &warp));
  Block& block = *warp.block;
  if (--block.warps_alive) return;

  finish_copies();
  Processor* processor = processors;
  while (processor->block.get() != &block) ++processor;
  const uint8_t *window = processor->window, *end = block.shared + block.shared_bytes;
  if (!is_poisoned(window, block.shared - window) || !is_poisoned(end, window + kWindowBytes - end))
    fail("the block wrote out of bounds, beside its shared memory");
  processor->block.reset();
  if (!grid.unstarted.empty()) start_block(*processor);
}

void reorder_line() {
  const auto chosen = grid.line.begin() + random_below(grid.line.size());
  if (random_below(2)) {
    std::rotate(grid.line.begin(), chosen, chosen + 1);
  } else {
    std::rotate(chosen, chosen + 1, grid.line.end());
  }
}

// Wakes one lane for each thing that a warp waits on, to say what it is and where it stands.
void describe_deadlock() {
  grid.deadlocked = true;
  grid.failure = "deadlock";
  std::sort(grid.line.begin(), grid.line.end(), [](const Warp* a, const Warp* b) {
    return std::pair(a->block->index, a->index) < std::pair(b->block->index, b->index);
  });
  for (Warp* warp : grid.line) {
    const void* described = nullptr;
    for (Thread& thread : warp->threads) {
      current = &thread;
      if (!(warp->alive & own_bit()) || thread.awaited == described) continue;
      described = thread.awaited;
      switch_places(scheduler, thread.place);
    }
  }
}

Warp* next_warp() {
  Warp* held = nullptr;
  for (Warp* warp : grid.line) {
    if (!warp->runnable) continue;
    if (warp->block->index != grid.held_block && warp->index != grid.held_warp) return warp;
    if (!held) held = warp;
  }
  return held;
}

void run_grid() {
  for (int index = 0; index < grid.blocks; ++index) grid.unstarted.push_back(index);
  const int hold = random_below(3);
  if (hold == 1) grid.held_block = random_below(grid.blocks);
  if (hold == 1) grid.holds_a_claimant = random_below(4);
  if (hold == 2) grid.held_warp = random_below(grid.threads / kLanes);
  // A held block matters most beside many others, and the order of starting beside none.
  int resident = kMaxResidentBlocks;
  if (hold != 1) resident = random_below(2) ? 1 : 2 + random_below(kMaxResidentBlocks - 1);
  for (int i = 0; i < std::min(resident, grid.blocks); ++i) start_block(processors[i]);
  for (int turns_left = 0; !grid.line.empty(); --turns_left) {
    if (turns_left == 0) {
      reorder_line();
      turns_left = 1 << random_below(9);
    }
    Warp* warp = next_warp();
    if (!warp) return describe_deadlock();
    take_turn(*warp);
    if (!warp->alive) finish_warp(*warp);
  }
}

}  // namespace

std::string format(const char* pattern, ...) {
  char text[256];
  va_list values;
  va_start(values, pattern);
  std::vsnprintf(text, sizeof text, pattern, values);
  va_end(values);
  return text;
}

void fail(const std::string& what) {
  grid.failure = format("block %d warp %d: ", this_block().index, this_warp().index);
  grid.failure += what + call_stack();
  jump(launch_failed);
}

void report_deadlock(const std::string& awaited) {
  grid.failure += format("\nblock %d warp %d: waits for ", this_block().index, this_warp().index);
  grid.failure += awaited + call_stack();
  jump(scheduler);
}

uint32_t random_below(uint32_t count) {  // SplitMix64
  uint64_t z = random_state += 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return (z >> 32) * count >> 32;
}

void note_claim(bool won) {
  if (!won || !grid.holds_a_claimant || random_below(2)) return;
  grid.held_block = this_block().index;
  grid.holds_a_claimant = false;
}

void yield() { pass_turn(); }

bool sleep_on(const void* object) {
  fall_asleep(object);
  pass_turn();
  return !grid.deadlocked;
}

void wake(Block& block, const void* object) {
  for (Warp& warp : block.warps) {
    for (uint32_t lanes = warp.sleeping; lanes; lanes &= lanes - 1) {
      if (warp.threads[__builtin_ctz(lanes)].awaited != object) continue;
      warp.runnable |= lanes & -lanes;
    }
    warp.sleeping &= ~warp.runnable;
  }
}

void wake_everywhere(const void* object) {
  for (Processor& processor : processors)
    if (processor.block) wake(*processor.block, object);
}

// Each return after a switch of fibers is likely to be mispredicted, so this has no frame.
inline void collective(void (*operation)(), void* operands) {
  Warp& warp = this_warp();
  if (warp.gathered && warp.operation != operation) fail_collective();
  warp.operation = operation;
  warp.operands[own_lane()] = operands;
  if (++warp.gathered < kLanes) fall_asleep(&warp);
  else finish_collective(warp);
  pass_turn();
  if (grid.deadlocked) report_missing_lanes();
}

const char* launch(const Kernel& kernel, int blocks, int threads, int shared_bytes,
                   const void* parameter) {
  static thread_local std::string report;
  const std::lock_guard lock(one_launch_at_a_time);
  const SignalCatcher catcher;
  grid = {&kernel, parameter, blocks, threads, shared_bytes};
  if (!__builtin_setjmp(launch_failed.words)) run_grid();
  for (Processor& processor : processors) processor.block.reset();
  if (grid.failure.empty()) return nullptr;
  report = "host model, kernel " + std::string(grid.kernel->name) + ":\n" + grid.failure + "\n";
  return report.c_str();
}

extern "C" void host_model_seed(uint64_t seed) {
  const std::lock_guard lock(one_launch_at_a_time);
  random_state = seed;
}

}  // namespace model

int ptx::block_count() { return model::grid.blocks; }
