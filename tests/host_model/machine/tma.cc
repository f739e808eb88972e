// Tile copies. Each begins as early and ends as late as the rules allow: a load poisons its
// destination at once, and a store reaches global memory only when its block ends.
#include <algorithm>
#include <cstring>

#include "machine/machine.h"

namespace model {
namespace {

constexpr int kRowBytes = 128;

int size_of(const TileCopy& copy) {
  if (copy.plain_source) return copy.plain_bytes;
  return kRowBytes * copy.map.box[1] * copy.map.box[2] * copy.map.box[3] * copy.map.box[4];
}

uint8_t* tile_of(const TileCopy& copy) {
  return shared_at(copy.address, size_of(copy), copy.plain_source ? 16 : 128);
}

TileCopy describe_copy(const void* shared, const TensorMap& map, ptx::Coordinates at) {
  TileCopy copy = {reinterpret_cast<const TileMap&>(map), at, ptx::shared_address(shared)};
  if (copy.map.mark != TileMap::kEncoded) fail("the tensor map was never encoded");
  if (at.x % 8) fail("a tile does not start on a multiple of 16 bytes");
  // The hardware touches the base for a tile that lies outside the map, so it must be mapped.
  *reinterpret_cast<const volatile uint8_t*>(copy.map.base);
  return copy;
}

// Calls visit(offset in the tile, global memory, bytes) for each piece inside the map's extents.
template <class Visit>
void for_each_piece(const TileCopy& copy, Visit visit) {
  if (copy.plain_source) {
    return visit(0, static_cast<uint8_t*>(const_cast<void*>(copy.plain_source)), copy.plain_bytes);
  }
  const TileMap& map = copy.map;
  const int64_t origin[5] = {copy.at.x, copy.at.y, copy.at.z, copy.at.w, copy.at.u};
  for (int row = 0; row < size_of(copy) / kRowBytes; ++row) {
    uint64_t global = map.base;  // Sums wrap around, as on the hardware.
    bool inside = true;
    for (uint32_t axis = 1, rest = row; axis < 5; rest /= map.box[axis++]) {
      const uint64_t index = origin[axis] + rest % map.box[axis];
      inside &= index < map.extent[axis];
      global += index * map.byte_stride[axis];
    }
    for (int piece = 0; inside && piece < kRowBytes; piece += 16) {
      const uint64_t x = origin[0] + piece / 2;
      if (x >= map.extent[0]) continue;
      visit(swizzle128(copy.address + row * kRowBytes + piece) - copy.address,
            reinterpret_cast<uint8_t*>(global + 2 * x),
            std::min<uint64_t>(16, 2 * (map.extent[0] - x)));
    }
  }
}

// Nearly every piece has 16 bytes, and a copy of a known size needs no call.
void copy_piece(uint8_t* to, const uint8_t* from, int bytes) {
  if (bytes == 16) std::memcpy(to, from, 16);
  else std::memcpy(to, from, bytes);
}

[[noreturn]] void fail_tile(const TileCopy& copy, const char* what) {
  fail(format("the tile at shared offset %u %s", copy.address - kSharedBase, what));
}

}  // namespace

int land_one_load(const ptx::Barrier& barrier) {
  auto& loads = this_block().loads;
  const auto load = std::find_if(loads.begin(), loads.end(),
                                 [&](const TileCopy& copy) { return copy.barrier == &barrier; });
  if (load == loads.end()) return 0;
  uint8_t* tile = tile_of(*load);
  const int size = size_of(*load);
  if (!is_poisoned(tile, size)) fail_tile(*load, "was written while TMA was loading it");
  std::memset(tile, 0, size);
  for_each_piece(*load, [&](int offset, const uint8_t* global, int bytes) {
    copy_piece(tile + offset, global, bytes);
  });
  std::memcpy(fenced_copy(tile), tile, size);
  loads.erase(load);
  return size;
}

void finish_copies() {
  const Block& block = this_block();
  for (const auto* copies : {&block.loads, &block.stores})
    if (!copies->empty()) fail_tile(copies->front(), "is still being copied when the block ends");
  // Nothing orders two stores, so the older one is made to win.
  for (auto store = block.written.rbegin(); store != block.written.rend(); ++store) {
    for_each_piece(*store, [&](int offset, uint8_t* global, int bytes) {
      if (!store->plain_source) return copy_piece(global, &store->seen[offset], bytes);
      const auto* more = reinterpret_cast<const float*>(store->seen.data());
      for (int i = 0; i < bytes / 4; ++i) reinterpret_cast<float*>(global)[i] += more[i];
    });
  }
}

}  // namespace model

namespace ptx {
using namespace model;

static void start_load(TileCopy load, Barrier& barrier) {
  if (is_poisoned(fenced_copy(shared_at(shared_address(&barrier), 8, 8)), 8))
    fail("TMA signals an mbarrier with no fence_async_proxy since its init");
  load.barrier = &barrier;
  std::memset(tile_of(load), kPoison, size_of(load));
  std::memset(fenced_copy(tile_of(load)), kPoison, size_of(load));
  auto& loads = this_block().loads;
  loads.insert(loads.begin() + random_below(loads.size() + 1), load);
  wake(this_block(), &barrier);
}

void tma_load(void* shared, const TensorMap& map, Coordinates at, Barrier& barrier) {
  start_load(describe_copy(shared, map, at), barrier);
}

void bulk_load(void* shared, const void* global, int bytes, Barrier& barrier) {
  if ((reinterpret_cast<uintptr_t>(global) | bytes) % 16) fail("a bulk load is misaligned");
  TileCopy load{};
  load.address = shared_address(shared);
  load.plain_source = global;
  load.plain_bytes = bytes;
  start_load(load, barrier);
}

static void start_store(TileCopy store) {
  const uint8_t* tile = tile_of(store);
  if (std::memcmp(tile, fenced_copy(tile), size_of(store)))
    fail_tile(store, "is stored with no fence_async_proxy since it was written");
  store.thread = current->index;
  store.seen.assign(tile, tile + size_of(store));
  this_block().stores.push_back(std::move(store));
}

void tma_store(const void* shared, const TensorMap& map, Coordinates at) {
  if ((at.x | at.y | at.z | at.w | at.u) < 0) fail("a TMA store has a negative coordinate");
  start_store(describe_copy(shared, map, at));
}

void bulk_add(void* global, const void* shared, int bytes) {
  if ((reinterpret_cast<uintptr_t>(global) | bytes) % 16) fail("a bulk sum is misaligned");
  TileCopy store{};
  store.address = shared_address(shared);
  store.plain_source = global;
  store.plain_bytes = bytes;
  start_store(store);
}

void tma_commit_stores() {
  for (TileCopy& store : this_block().stores) store.commits += store.thread == current->index;
}

void tma_wait_stores(int later) {
  yield();
  auto& stores = this_block().stores;
  for (auto store = stores.begin(); store != stores.end();) {
    if (store->thread != current->index || store->commits <= later) {
      ++store;
      continue;
    }
    if (std::memcmp(tile_of(*store), store->seen.data(), store->seen.size()))
      fail_tile(*store, "was written while TMA was storing it");
    this_block().written.push_back(std::move(*store));
    store = stores.erase(store);
  }
}

// The scheduler refreshes the fenced copy when this turn ends: once for all 32 lanes.
void fence_async_proxy() {
  this_warp().fenced = true;
  yield();
}

void prefetch_bytes(const void* global, int bytes) {
  if ((reinterpret_cast<uintptr_t>(global) | bytes) % 16) fail("a bulk prefetch is misaligned");
}

}  // namespace ptx
