// mbarriers, and flags in global memory.
#include "machine/machine.h"

namespace model {
namespace {

// It lives in the barrier's own eight bytes, so that a stray write damages it.
struct BarrierState {
  static constexpr int kInitialised = 0x55;
  int64_t bytes : 24;
  uint64_t pending : 16, arrivals : 16, parity : 1, mark : 7;
};
static_assert(sizeof(BarrierState) == sizeof(ptx::Barrier));

int offset_of(const ptx::Barrier& barrier) { return ptx::shared_address(&barrier) - kSharedBase; }

BarrierState& state_of(ptx::Barrier& barrier) {
  auto& state = reinterpret_cast<BarrierState&>(barrier);
  if (state.mark != BarrierState::kInitialised)
    fail(format("the mbarrier at shared offset %d is not initialised", offset_of(barrier)));
  return state;
}

void advance(BarrierState& state) {
  if (state.pending) return;
  if (!state.bytes) {
    state.parity ^= 1;
    state.pending = state.arrivals;
  }
  wake(this_block(), &state);
}

}  // namespace
}  // namespace model

namespace ptx {
using namespace model;

void init(Barrier& barrier, int arrivals) {
  if (arrivals < 1 || arrivals > 0xffff) fail(format("an mbarrier for %d arrivals", arrivals));
  const uint64_t count = arrivals;
  *reinterpret_cast<BarrierState*>(shared_at(shared_address(&barrier), 8, 8)) = {
      0, count, count, 0, BarrierState::kInitialised};
}

void invalidate(Barrier& barrier) { state_of(barrier).mark = 0; }

void arrive(Barrier& barrier) { arrive_expecting(barrier, 0); }

void arrive_expecting(Barrier& barrier, int bytes) {
  BarrierState& state = state_of(barrier);
  if (!state.pending)
    fail(format("one arrival too many at the mbarrier at shared offset %d", offset_of(barrier)));
  state.bytes += bytes;
  --state.pending;
  advance(state);
  yield();
}

// Loads land only here, when a thread can go no further without them.
void wait(Barrier& barrier, uint32_t parity) {
  if (parity > 1) fail(format("a parity of %u", parity));
  BarrierState& state = state_of(barrier);
  while (state.parity == parity) {
    if (const int bytes = state.pending ? 0 : land_one_load(barrier)) {
      state.bytes -= bytes;
      advance(state);
      continue;
    }
    sleep_on(&barrier, [&] {
      return format("parity %u of the mbarrier at shared offset %d"
                    " (%d of %d arrivals and %d bytes are missing)",
                    parity, offset_of(barrier), int(state.pending), int(state.arrivals),
                    int(state.bytes));
    });
  }
}

void store_release(uint64_t* flag, uint64_t value) {
  *flag = value;
  wake_everywhere(flag);
  yield();
}

uint64_t add_release(uint64_t* counter, uint64_t amount) {
  const uint64_t before = *counter;
  store_release(counter, before + amount);
  return before;
}

uint64_t load_relaxed(const uint64_t* flag) {
  const uint64_t value = *flag;
  yield();
  return value;
}

uint64_t exchange(uint64_t* flag, uint64_t value) {
  note_claim(*flag != value);
  return replace_if(flag, *flag, value);
}

uint64_t replace_if(uint64_t* flag, uint64_t expected, uint64_t value) {
  const uint64_t before = *flag;
  store_release(flag, before == expected ? value : before);
  return before;
}

void wait_acquire(const uint64_t* flag, uint64_t value) {
  while (*flag != value)
    sleep_on(flag, [&] { return format("%#lx in a global flag that holds %#lx", value, *flag); });
}

}  // namespace ptx
