// The state of the modelled GPU, and the services from which the instructions are built.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "machine/fiber.h"
#include "machine/launch.h"
#include "ptx/tma.cuh"

namespace model {

constexpr int kLanes = 32;
constexpr uint32_t kSharedBase = 1024;  // The hardware reserves the first kilobyte too.
constexpr uint8_t kPoison = 0xff;       // A NaN in every floating-point format.

struct Block;
struct Warp;

// A cp.async in flight.
struct Copy {
  uint8_t* shared;
  const void* global;  // null for zeros
  int group;
};

struct Thread {
  Place place;
  Warp* warp;
  int index;
  const void* awaited;
  std::vector<Copy> copies;
  int copy_groups;  // committed
};

// A wgmma in flight: one warp's 16 rows of it.
struct Product {
  static constexpr int kMaxColumns = 256;
  struct Operand {
    uint64_t descriptor;
    int first_row, rows;
    bool transposed;
    alignas(64) uint16_t seen[16 * kMaxColumns];
  };
  Product() {}  // Not zeroed, for speed.

  int group, columns;
  bool a_in_registers;
  bool continued;  // A later product has taken over the sums.
  Operand a, b;
  const uint32_t* a_registers[kLanes];
  uint32_t a_seen[kLanes][4];
  float* d[kLanes];
  alignas(64) float sums[16 * kMaxColumns];
};

struct Warp {
  Block* block;
  int index;
  uint32_t runnable, sleeping, alive;  // masks of lanes
  bool fenced;                         // A lane has just run fence_async_proxy.
  int registers;

  // The collective that lanes are gathering for.
  int gathered;
  void (*operation)();
  void* operands[kLanes];

  std::vector<std::unique_ptr<Product>> products;
  int committed_groups;
  Thread threads[kLanes];
};

struct TileCopy {
  TileMap map;
  ptx::Coordinates at;
  uint32_t address;
  const ptx::Barrier* barrier;  // loads only
  int thread;                   // the rest: stores only
  int commits;                  // by its thread, since it began
  std::vector<uint8_t> seen;
  const void* plain_source = nullptr;  // of a load with no map, or where such a store adds
  int plain_bytes = 0;
};

struct Block {
  int index;
  int warps_alive;
  int spare_registers;
  std::vector<Warp> warps;
  struct {
    int expected, arrived;
  } named_barriers[16];

  // Shared memory, and what it held at the last fence_async_proxy.
  uint8_t* shared;
  uint8_t* fenced_shared;
  uint32_t shared_bytes;

  std::vector<TileCopy> loads;    // in flight
  std::vector<TileCopy> stores;   // still reading shared memory
  std::vector<TileCopy> written;  // done with shared memory, not yet in global memory
};

[[gnu::visibility("hidden")]] inline Thread* current;
inline Warp& this_warp() { return *current->warp; }
inline Block& this_block() { return *current->warp->block; }

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);

// Ends the launch, and reports the running thread and its source lines.
[[noreturn]] void fail(const std::string& what);

// A seeded number in [0, count).
uint32_t random_below(uint32_t count);

// The scheduler may hold back a block that has won a claim, since others now count on its work.
void note_claim(bool won);

// Lets others run; the scheduler decides for how long.
void yield();

// Sleeps until `object` is woken. False means that it never will be: report_deadlock then.
bool sleep_on(const void* object);
[[noreturn]] void report_deadlock(const std::string& awaited);
void wake(Block&, const void* object);
void wake_everywhere(const void* object);

template <class Describe>
void sleep_on(const void* object, Describe describe) {
  if (!sleep_on(object)) report_deadlock(describe());
}

// All 32 lanes meet, and the last one runs `operation`, which finds theirs with operands_of.
[[gnu::always_inline]] inline void collective(void (*operation)(), void* operands = nullptr);

template <class Operands>
Operands& operands_of(int lane, const Warp& warp = this_warp()) {
  return *static_cast<Operands*>(warp.operands[lane]);
}

[[noreturn, gnu::cold, gnu::noinline]] inline void fail_access(uint32_t offset, uint32_t bytes,
                                                               uint32_t alignment) {
  if (uint64_t{offset} + bytes > this_block().shared_bytes)
    fail(format("%u bytes at shared offset %d are out of bounds", bytes, offset));
  fail(format("shared offset %u is not %u-aligned", offset, alignment));
}

// The running block's shared memory. A loop keeps one, so that it finds the block only once.
struct SharedMemory {
  uint8_t* const base = this_block().shared;
  const uint32_t size = this_block().shared_bytes;

  // The bytes at a 32-bit shared address, checked for bounds and alignment.
  uint8_t* at(uint32_t address, uint32_t bytes, uint32_t alignment) const {
    const uint32_t offset = address - kSharedBase;
    if (uint64_t{offset} + bytes > size || address % alignment)
      fail_access(offset, bytes, alignment);
    return base + offset;
  }
};

inline uint8_t* shared_at(uint32_t address, uint32_t bytes, uint32_t alignment) {
  return SharedMemory().at(address, bytes, alignment);
}

inline uint8_t* fenced_copy(const uint8_t* shared) {
  return this_block().fenced_shared + (shared - this_block().shared);
}

inline uint32_t swizzle128(uint32_t address) { return address ^ (address >> 3 & 0x70); }

inline bool is_poisoned(const void* memory, size_t bytes) {
  uint8_t all = kPoison;
  for (size_t i = 0; i < bytes; ++i) all &= static_cast<const uint8_t*>(memory)[i];
  return all == kPoison;
}

// Completes one load that signals this barrier. Returns its size, or 0 if there is none.
int land_one_load(const ptx::Barrier&);

// Checks that the finished block left no copy in flight, and writes its stores to global memory.
void finish_copies();

}  // namespace model
