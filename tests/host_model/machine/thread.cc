// Thread identity, named barriers, warp collectives and the register pool.
#include <algorithm>

#include "machine/machine.h"

namespace model {
namespace {

struct Exchange {
  uint32_t value;
  int source;
  uint32_t result;
};

// Gives every lane kCombine over all lanes' values.
template <uint32_t (*kCombine)(uint32_t, uint32_t)>
uint32_t reduce(uint32_t value) {
  Exchange own = {value};
  collective([] {
    uint32_t result = 0;
    for (int lane = 0; lane < kLanes; ++lane)
      result = kCombine(result, operands_of<Exchange>(lane).value);
    for (int lane = 0; lane < kLanes; ++lane) operands_of<Exchange>(lane).result = result;
  }, &own);
  return own.result;
}

uint32_t add(uint32_t a, uint32_t b) { return a + b; }
uint32_t larger(uint32_t a, uint32_t b) { return std::max(a, b); }

void sync_named(int id, int threads, bool wait = true) {
  collective([] {});
  auto& barrier = this_block().named_barriers[id];
  if (barrier.arrived && barrier.expected != threads)
    fail(format("named barrier %d is used for %d and %d threads", id, barrier.expected, threads));
  barrier.expected = threads;
  if (++barrier.arrived < threads) {
    if (!wait) return yield();
    return sleep_on(&barrier, [&] {
      return format("named barrier %d (%d of %d threads are there)", id, barrier.arrived, threads);
    });
  }
  barrier.arrived = 0;
  wake(this_block(), &barrier);
  yield();
}

}  // namespace

void* shared_memory(uint32_t bytes) { return shared_at(kSharedBase, bytes, 1024); }

uint32_t shuffle(uint32_t value, int source) {
  Exchange own = {value, source & (kLanes - 1)};
  collective([] {
    for (int lane = 0; lane < kLanes; ++lane) {
      Exchange& exchange = operands_of<Exchange>(lane);
      exchange.result = operands_of<Exchange>(exchange.source).value;
    }
  }, &own);
  return own.result;
}

void set_registers(int count, bool grow) {
  Warp& warp = this_warp();
  int& spare = warp.block->spare_registers;
  if (count % 8 || count < 24 || count > 256 || (count - warp.registers) * (grow ? 1 : -1) < 0)
    fail(format("setmaxnreg cannot go from %d to %d registers", warp.registers, count));
  while (count - warp.registers > spare)
    sleep_on(&spare, [&] { return format("%d more registers", count - warp.registers); });
  spare -= count - warp.registers;
  warp.registers = count;
  if (!grow) wake(this_block(), &spare);
  collective([] {});
}

}  // namespace model

namespace ptx {
using namespace model;

int thread_index() { return current->index; }
int block_index() { return this_block().index; }

uint32_t shared_address(const void* pointer) {
  const uint64_t offset = static_cast<const uint8_t*>(pointer) - this_block().shared;
  if (offset > this_block().shared_bytes) fail("a pointer is out of bounds of shared memory");
  return kSharedBase + offset;
}

void sync_block() { sync_named(0, kLanes * this_block().warps.size()); }
void sync_warp() { collective([] {}); }

void sync_threads(int id, int threads) {
  if (id < 1 || id > 15 || threads <= 0 || threads % kLanes)
    fail(format("there is no named barrier %d of %d threads", id, threads));
  sync_named(id, threads);
}

void arrive_threads(int id, int threads) { sync_named(id, threads, false); }

uint32_t take_number(uint32_t* counter) {
  yield();
  return (*counter)++;
}

uint32_t ballot(bool vote) { return reduce<add>(uint32_t{vote} << current->index % kLanes); }
uint32_t warp_sum(uint32_t value) { return reduce<add>(value); }
uint32_t warp_max(uint32_t value) { return reduce<larger>(value); }

bool elect_one() {
  collective([] {});
  return current->index % kLanes == 0;
}

}  // namespace ptx
