// Small kernels that show what each primitive does. They run on the model and on the GPU.
#include "probes/common.cuh"

namespace probe {

// Each thread reads a row of kIn words and writes a row of kOut words.
template <int kIn, int kOut, int kThreads = 32>
struct Rows {
  DEVICE explicit Rows(const Params& p) {
    const int row = ptx::block_index() * kThreads + ptx::opaque(ptx::thread_index());
    in = ptx::in_global_memory(p.in) + row * kIn;
    out = p.out + row * kOut;
  }
  DEVICE uint32_t get() { return *in++; }
  DEVICE float get_float() { return ptx::from_bits(get()); }
  DEVICE void put(uint32_t value) { *out++ = value; }
  DEVICE void put(float value) { put(ptx::to_bits(value)); }
  DEVICE void put(ptx::Float2 pair) { put(pair.x), put(pair.y); }
  template <class T, int kCount>
  DEVICE void put(const T (&values)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) put(values[i]);
  }

  const uint32_t* in;
  uint32_t* out;
};

KERNEL(32, 1) probe_warp(GRID_CONSTANT Params p) {
  Rows<2, 8> rows(p);
  const uint32_t value = rows.get(), source = rows.get();
  rows.put(ptx::shuffle(value, source));
  rows.put(ptx::shuffle_up(value, 3));
  rows.put(ptx::ballot(value & 1));
  rows.put(ptx::warp_sum(value));
  rows.put(ptx::warp_max(value));
  rows.put(ptx::ballot(ptx::elect_one()));
  rows.put(uint32_t(ptx::lowest_bit(value)));
  rows.put(uint32_t(ptx::block_count()));
}

KERNEL(32, 1) probe_load_if(GRID_CONSTANT Params p) {
  Rows<1, 2> rows(p);
  uint32_t loaded[2] = {7, 7};
  ptx::load_if<uint32_t>(loaded[0], rows.in, ptx::thread_index() % 2);
  ptx::load_if<uint16_t>(loaded[1], rows.in, ptx::thread_index() % 2);
  rows.put(loaded);
}

KERNEL(32, 1) probe_add_squares(GRID_CONSTANT Params p) {
  Rows<2, 5> rows(p);
  const uint32_t sums = rows.get(), pair = rows.get();
  rows.put(ptx::add_squares_bf16(sums, pair));
  rows.put(ptx::add_bf16(sums, pair));
  rows.put(ptx::multiply_bf16(sums, pair));
  rows.put(ptx::join_halves<false>(sums, pair));
  rows.put(ptx::join_halves<true>(sums, pair));
}

KERNEL(32, 1) probe_add_multiple(GRID_CONSTANT Params p) {
  Rows<3, 2> rows(p);
  const uint32_t sums = rows.get(), pair = rows.get(), factors = rows.get();
  rows.put(ptx::add_multiple_fp16<0>(sums, pair, factors));
  rows.put(ptx::add_multiple_fp16<1>(sums, pair, factors));
}

KERNEL(32, 1) probe_pack(GRID_CONSTANT Params p) {
  Rows<2, 5> rows(p);
  const float x = rows.get_float(), y = rows.get_float();
  rows.put(ptx::pack<ptx::Bf16>(x, y));
  rows.put(ptx::pack<ptx::Fp16>(x, y));
  rows.put(ptx::pack<ptx::E4m3>(x, y));
  rows.put(ptx::pack<ptx::E5m2>(x, y));
  rows.put(ptx::to_tf32(x));
}

KERNEL(32, 1) probe_unpack(GRID_CONSTANT Params p) {
  Rows<1, 8> rows(p);
  const uint32_t pair = rows.get();
  rows.put(ptx::unpack<ptx::Bf16>(pair));
  rows.put(ptx::unpack<ptx::Fp16>(pair));
  rows.put(ptx::unpack<ptx::E4m3>(pair));
  rows.put(ptx::unpack<ptx::E5m2>(pair));
}

KERNEL(32, 1) probe_functions(GRID_CONSTANT Params p) {
  Rows<1, 4> rows(p);
  const float x = ptx::fresh_copy(rows.get_float());
  rows.put(ptx::exp2(-x));
  rows.put(ptx::rsqrt(x));
  rows.put(ptx::reciprocal(x));
  rows.put(ptx::log2(x));
}

KERNEL(32, 1) probe_multiply_add(GRID_CONSTANT Params p) {
  Rows<3, 1> rows(p);
  const float a = rows.get_float(), b = rows.get_float(), c = rows.get_float();
  rows.put(ptx::multiply_add(a, b, c));
}

// Lane l gives the address of row 5 l % 32. After each store it reads row l directly.
KERNEL(32, 1) probe_matrices(GRID_CONSTANT Params p) {
  Rows<4, 17> rows(p);
  const int lane = ptx::thread_index();
  const uint32_t given[4] = {rows.get(), rows.get(), rows.get(), rows.get()};
  const auto& own_row = reinterpret_cast<uint32_t (&)[4]>(shared().tiles[0][4 * lane]);
  const uint32_t address = ptx::shared_address(shared().tiles) + lane * 5 % 32 * 16;
  uint32_t loaded[4];

  ptx::store_matrices<false>(given, address);
  ptx::sync_warp();
  rows.put(own_row);
  ptx::load_matrices<false>(loaded, address);
  rows.put(loaded);
  ptx::load_matrices<true>(loaded, address);
  rows.put(loaded);
  ptx::sync_warp();
  ptx::store_matrices<true>(given, address);
  ptx::sync_warp();
  rows.put(own_row);
  rows.put(ptx::transpose_matrix(given[0]));
}

// The second group copies zeros to the odd lanes. Each lane reports its neighbour's pieces.
KERNEL(32, 1) probe_copy_async(GRID_CONSTANT Params p) {
  Rows<4, 8> rows(p);
  const int lane = ptx::thread_index();
  auto piece = [&](int tile, int of_lane) -> uint32_t (&)[4] {
    return reinterpret_cast<uint32_t (&)[4]>(shared().tiles[tile][4 * of_lane]);
  };
  for (int tile = 0; tile < 2; ++tile) {
    ptx::copy_async(ptx::shared_address(piece(tile, lane)), rows.in, tile == 0 || lane % 2 == 0);
    ptx::commit_copies();
  }
  ptx::wait_copies<1>();
  ptx::sync_warp();
  rows.put(piece(0, lane ^ 1));
  ptx::wait_copies<0>();
  ptx::sync_warp();
  rows.put(piece(1, lane ^ 1));
}

KERNEL(32, 1) probe_wide_mma(GRID_CONSTANT Params p) {
  Rows<6, 8> rows(p);
  const uint32_t a[4] = {rows.get(), rows.get(), rows.get(), rows.get()};
  const uint32_t b0 = rows.get(), b1 = rows.get();
  float d[8] = {1, 1, 1, 1, 1, 1, 1, 1};
  ptx::mma<ptx::Bf16>(d, a, b0, b1);
  ptx::mma<ptx::Fp16>(d + 4, a, b0, b1);
  rows.put(d);
}

// Both products read the same registers in its own format.
KERNEL(32, 1) probe_mma(GRID_CONSTANT Params p) {
  Rows<10, 6> rows(p);
  const uint32_t a[4] = {rows.get(), rows.get(), rows.get(), rows.get()};
  const uint32_t b0 = rows.get(), b1 = rows.get();
  float d[4] = {rows.get_float(), rows.get_float(), rows.get_float(), rows.get_float()};
  uint32_t halves[2] = {ptx::pack<ptx::Fp16>(d[0], d[1]), ptx::pack<ptx::Fp16>(d[2], d[3])};
  ptx::mma_tf32(d, a, b0, b1);
  ptx::mma_fp16(halves[0], halves[1], a, b0, b1);
  rows.put(d);
  rows.put(halves);
}

// The input is three swizzled tiles A, B and C, then A's fragments. The results are A B^T, then
// 1 + A B^T with A in registers, then A [B C].
template <class T>
DEVICE void multiply_tiles(const Params& p) {
  Rows<16, 128, 128> rows(p);
  auto& tiles = shared().tiles;
  for (int i = 0; i < 3; ++i) copy_tile(tiles[i], p.in + i * kTileWords);
  ptx::fence_async_proxy();
  ptx::sync_block();

  rows.in += 3 * kTileWords;
  uint32_t a[4][4];
  float from_shared[32], from_registers[32], wide[64];
#pragma unroll
  for (int i = 0; i < 64; ++i) a[i / 4 % 4][i % 4] = rows.in[i % 16], wide[i] = 1;
#pragma unroll
  for (int i = 0; i < 32; ++i) from_shared[i] = from_registers[i] = 1;
#pragma unroll
  for (int k = 0; k < 4; ++k) ptx::pin(a[k]);
  ptx::pin(from_shared), ptx::pin(from_registers), ptx::pin(wide);
  ptx::wgmma_fence();
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const uint64_t b = descriptor(tiles[1], 32 * k, 16);
    ptx::wgmma<T, false>(from_shared, descriptor(tiles[0], 32 * k, 16), b, k > 0);
    ptx::wgmma<T, false>(from_registers, a[k], b, true);
  }
  ptx::wgmma_commit();
#pragma unroll
  for (int k = 0; k < 4; ++k)
    ptx::wgmma<T, true>(wide, a[k], descriptor(tiles[1], 16 * 128 * k, kTileBytes), k > 0);
  ptx::wgmma_commit();
  ptx::wgmma_wait<1>();
  ptx::pin(from_shared), ptx::pin(from_registers);
  rows.put(from_shared);
  rows.put(from_registers);
  ptx::wgmma_wait<0>();
  ptx::pin(wide);
  rows.put(wide);
}

KERNEL(128, 1) probe_wgmma_bf16(GRID_CONSTANT Params p) { multiply_tiles<ptx::Bf16>(p); }
KERNEL(128, 1) probe_wgmma_fp16(GRID_CONSTANT Params p) { multiply_tiles<ptx::Fp16>(p); }

// A B for a swizzled A, and a B of 64 x 128 that lies in blocks of 8 x 8 with no swizzle.
KERNEL(128, 1) probe_wgmma_unswizzled(GRID_CONSTANT Params p) {
  Rows<0, 64, 128> rows(p);
  auto& tiles = shared().tiles;
  for (int i = 0; i < 3; ++i) copy_tile(tiles[i], p.in + i * kTileWords);
  ptx::fence_async_proxy();
  ptx::sync_block();

  float sums[64] = {};
  ptx::pin(sums);
  ptx::wgmma_fence();
#pragma unroll
  for (int step = 0; step < 8; ++step) {
    const int half = step / 4, k = step % 4;
    const uint64_t start = ptx::shared_address(tiles[1]) + 4096 * k + 2048 * half;
    const uint64_t b = start / 16 | uint64_t{128 / 16} << 16 | uint64_t{256 / 16} << 32;
    auto& own = reinterpret_cast<float (&)[2][32]>(sums)[half];
    ptx::wgmma<ptx::Bf16, true>(own, descriptor(tiles[0], 32 * k, 16), b, k > 0);
  }
  ptx::wgmma_commit();
  ptx::wgmma_wait<0>();
  ptx::pin(sums);
  rows.put(sums);
}

// The input of both starts with the coordinates.
DEVICE ptx::Coordinates coordinates(const Params& p) {
  return *reinterpret_cast<const ptx::Coordinates*>(p.in);
}

KERNEL(128, 1) probe_tma_load(GRID_CONSTANT Params p) {
  init_barriers(1, 1);
  if (ptx::thread_index() == 0) {
    ptx::prefetch_map(p.map);
    ptx::prefetch_tile(p.map, coordinates(p));
    ptx::prefetch_bytes(p.in, 16);
    ptx::prefetch_element(p.in);
    ptx::arrive_expecting(shared().full, kTileBytes);
    ptx::tma_load(shared().tiles[1], p.map, coordinates(p), shared().full);
  }
  ptx::wait(shared().full, 0);
  copy_tile(p.out, shared().tiles[1]);
}

KERNEL(128, 1) probe_bulk_load(GRID_CONSTANT Params p) {
  init_barriers(1, 1);
  if (ptx::thread_index() == 0) {
    ptx::arrive_expecting(shared().full, kTileBytes);
    ptx::bulk_load(shared().tiles[1], p.in + 4, kTileBytes, shared().full);
  }
  ptx::wait(shared().full, 0);
  copy_tile(p.out, shared().tiles[1]);
}

// Each block adds the input to the output, through the memory of a barrier that it has given up.
KERNEL(128, 1) probe_bulk_add(GRID_CONSTANT Params p) {
  if (ptx::thread_index() == 0) {
    ptx::Barrier& barrier = *reinterpret_cast<ptx::Barrier*>(shared().tiles[1]);
    ptx::init(barrier, 1);
    ptx::invalidate(barrier);
  }
  ptx::sync_block();
  copy_tile(shared().tiles[1], p.in);
  ptx::fence_async_proxy();
  ptx::sync_block();
  if (ptx::thread_index() == 0) {
    ptx::bulk_add(p.out, shared().tiles[1], kTileBytes - 16);
    ptx::tma_commit_stores();
    ptx::tma_wait_stores();
  }
}

KERNEL(32, 1) probe_positive_maximum(GRID_CONSTANT Params p) {
  Rows<3, 1> rows(p);
  const float a = rows.get_float(), b = rows.get_float(), c = rows.get_float();
  rows.put(ptx::maximum_if_positive(a, b, c));
}

KERNEL(128, 1) probe_tma_store(GRID_CONSTANT Params p) {
  copy_tile(shared().tiles[1], p.in + 8);
  ptx::fence_async_proxy();
  ptx::sync_block();
  if (ptx::thread_index() == 0) {
    ptx::tma_store(shared().tiles[1], p.map, coordinates(p));
    ptx::tma_commit_stores();
    ptx::tma_wait_stores();
  }
}

// Warpgroup 0 hands four rows to warpgroup 1 through one buffer, which reverses each of them once
// as it reads and, behind a named barrier, rotates it. The other two only give up registers.
KERNEL(512, 1) probe_barriers(GRID_CONSTANT Params p) {
  init_barriers(128, 128);
  const int group = ptx::thread_index() / 128, i = ptx::thread_index() % 128;
  uint32_t *buffer = shared().tiles[0], *scratch = shared().tiles[1];
  if (group == 1) {
    ptx::grow_registers<232>();
    for (int row = 0; row < 4; ++row) {
      ptx::wait(shared().full, row % 2);
      scratch[row * 128 + i] = buffer[127 - i];
      ptx::arrive(shared().empty);
      ptx::sync_threads(1, 128);
      p.out[row * 128 + i] = scratch[row * 128 + (i + 40) % 128];
    }
  } else {
    ptx::shrink_registers<88>();
    for (int row = 0; row < 4 && group == 0; ++row) {
      ptx::wait(shared().empty, (row + 1) % 2);
      buffer[i] = p.in[row * 128 + i];
      ptx::arrive(shared().full);
    }
  }
}

// Warp 1 draws its numbers only once warp 0 has all of its own. The input is the counter.
KERNEL(64, 1) probe_turns(GRID_CONSTANT Params p) {
  const int thread = ptx::thread_index();
  if (thread >= 32) ptx::sync_threads(1, 64);
  p.out[thread] = ptx::take_number(p.in);
  if (thread < 32) ptx::arrive_threads(1, 64);
}

KERNEL(32, 1) probe_store_pair_if(GRID_CONSTANT Params p) {
  Rows<2, 2> rows(p);
  ptx::store_pair_if(rows.out, rows.in[0], rows.in[1], ptx::thread_index() % 2);
}

KERNEL(32, 1) probe_extremes(GRID_CONSTANT Params p) {
  Rows<2, 4> rows(p);
  const float a = rows.get_float(), b = rows.get_float();
  rows.put(ptx::maximum(a, b));
  rows.put(ptx::minimum(a, b));
  rows.put(ptx::minimum(ptx::magnitude(a), b));
  rows.put(ptx::maximum_or_nan(a, b));
}

// A running sum over blocks. The input is one number for each, then as many zeroed flags.
KERNEL(32, 1) probe_flags(GRID_CONSTANT Params p) {
  ptx::allow_next_kernel();
  ptx::wait_previous_kernel();
  if (!ptx::elect_one()) return;
  uint64_t* flags = reinterpret_cast<uint64_t*>(p.in + ptx::block_count());
  const int block = ptx::add_release(&flags[ptx::block_count()], 1);
  if (block > 0) ptx::wait_acquire(&flags[block - 1], 7);
  p.out[block] = p.in[block] + (block > 0 ? p.out[block - 1] : 0);
  ptx::store_release(&flags[block], 7);
}

KERNEL(32, 1) probe_counter(GRID_CONSTANT Params p) {
  if (ptx::elect_one()) {
    p.out[ptx::block_index()] = ptx::add_release(reinterpret_cast<uint64_t*>(p.in), 3);
  }
}

KERNEL(32, 1) probe_atomics(GRID_CONSTANT Params p) {
  if (!ptx::elect_one()) return;
  uint64_t* flags = reinterpret_cast<uint64_t*>(p.in);
  const int block = ptx::block_index();
  p.out[3 * block] = ptx::exchange(&flags[0], block + 1);
  p.out[3 * block + 1] = ptx::replace_if(&flags[1], 0, block + 1);
  p.out[3 * block + 2] = ptx::load_relaxed(&flags[1]);
}

}  // namespace probe
