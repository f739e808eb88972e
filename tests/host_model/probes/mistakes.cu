// Kernels that each break one rule. They run on the model only. The first input word is 1, or 0
// for the same kernel without its mistake.
#include "probes/common.cuh"

namespace probe {

DEVICE bool wrong(const Params& p) { return p.in[0]; }

KERNEL(128, 1) mistake_deadlock(GRID_CONSTANT Params p) {
  init_barriers(64 + wrong(p), 1);
  if (ptx::thread_index() < 64) {
    ptx::arrive(shared().full);
  } else {
    ptx::wait(shared().full, 0);  // stuck
  }
  ptx::sync_threads(3, 128);
}

KERNEL(128, 1) mistake_registers(GRID_CONSTANT Params p) {
  ptx::shrink_registers<40>();
  if (wrong(p)) ptx::grow_registers<32>();
}

KERNEL(128, 1) mistake_divergence(GRID_CONSTANT Params p) {
  if (wrong(p) && ptx::thread_index() == 5) ptx::ballot(true);
  ptx::sync_warp();
}

KERNEL(128, 1) mistake_uninitialised_barrier(GRID_CONSTANT Params p) {
  if (!wrong(p)) init_barriers(128, 1);
  ptx::arrive(shared().full);
}

KERNEL(128, 1) mistake_index(GRID_CONSTANT Params p) {
  shared().tiles[0][kTileWords - 1 + wrong(p)] = 0;
}

KERNEL(128, 1) mistake_alignment(GRID_CONSTANT Params p) {
  *reinterpret_cast<ptx::Float2*>(p.out + wrong(p)) = {1, 2};
}

KERNEL(128, 1) mistake_just_past_the_end(GRID_CONSTANT Params p) {
  (&ptx::shared_memory<uint8_t>())[kSharedBytes - 1 + wrong(p)] = 0;
}

KERNEL(128, 1) mistake_far_past_the_end(GRID_CONSTANT Params p) {
  p.out[0] = (&ptx::shared_memory<uint8_t>())[2 * kSharedBytes * wrong(p)];
}

KERNEL(128, 1) mistake_matrix_address(GRID_CONSTANT Params p) {
  uint32_t m[4];
  ptx::load_matrices<false>(m, ptx::shared_address(&shared()) + kSharedBytes - 16 * !wrong(p));
}

DEVICE void start_load(const Params& p) {
  init_barriers(1, 1);
  if (ptx::thread_index() == 0) {
    ptx::arrive_expecting(shared().full, kTileBytes);
    ptx::tma_load(shared().tiles[0], p.map, {}, shared().full);
  }
  ptx::sync_block();
}

KERNEL(128, 1) mistake_barrier_unfenced(GRID_CONSTANT Params p) {
  if (ptx::thread_index() > 0) return;
  ptx::init(shared().full, 1);
  if (!wrong(p)) ptx::fence_async_proxy();
  ptx::arrive_expecting(shared().full, kTileBytes);
  ptx::tma_load(shared().tiles[0], p.map, {}, shared().full);
  ptx::wait(shared().full, 0);
}

KERNEL(128, 1) mistake_write_during_load(GRID_CONSTANT Params p) {
  start_load(p);
  shared().tiles[!wrong(p)][0] = 0;
  ptx::wait(shared().full, 0);
}

KERNEL(128, 1) mistake_exit_during_load(GRID_CONSTANT Params p) {
  start_load(p);
  if (!wrong(p)) ptx::wait(shared().full, 0);
}

DEVICE void store_tile(const Params& p, bool fence, bool overwrite) {
  if (ptx::thread_index() > 0) return;
  shared().tiles[0][0] = 1;
  if (fence) ptx::fence_async_proxy();
  ptx::tma_store(shared().tiles[0], p.map, {});
  ptx::tma_commit_stores();
  if (overwrite) shared().tiles[0][0] = 2;
  ptx::tma_wait_stores();
}

KERNEL(128, 1) mistake_store_unfenced(GRID_CONSTANT Params p) { store_tile(p, !wrong(p), false); }
KERNEL(128, 1) mistake_write_during_store(GRID_CONSTANT Params p) { store_tile(p, true, wrong(p)); }

// Multiplies zeros, and calls meanwhile(a, d) before the wait.
template <class Meanwhile>
DEVICE void multiply(bool fence, Meanwhile meanwhile) {
  for (uint32_t& word : shared().tiles[0]) word = 0;
  if (fence) ptx::fence_async_proxy();
  ptx::sync_block();
  uint32_t a[4] = {};
  float d[32] = {};
  ptx::wgmma_fence();
  ptx::wgmma<ptx::Bf16, false>(d, a, descriptor(shared().tiles[0], 0, 16), true);
  ptx::wgmma_commit();
  meanwhile(a, d);
  ptx::wgmma_wait<0>();
}

KERNEL(128, 1) mistake_wgmma_unfenced(GRID_CONSTANT Params p) {
  multiply(!wrong(p), [](auto&, auto&) {});
}

KERNEL(128, 1) mistake_write_operand(GRID_CONSTANT Params p) {
  multiply(true, [&](auto&, auto&) { shared().tiles[!wrong(p)][0] = 1; });
}

KERNEL(128, 1) mistake_write_a_registers(GRID_CONSTANT Params p) {
  multiply(true, [&](auto& a, auto&) { a[2] = wrong(p); });
}

KERNEL(128, 1) mistake_write_accumulators(GRID_CONSTANT Params p) {
  multiply(true, [&](auto&, auto& d) {
    if (wrong(p)) d[7] = 0;
  });
}

// The rest raise nothing: their mistakes show in the output, which should be zeros.

KERNEL(128, 1) mistake_read_accumulators(GRID_CONSTANT Params p) {
  multiply(true, [&](auto&, auto& d) {
    if (!wrong(p)) ptx::wgmma_wait<0>();
    p.out[ptx::thread_index()] = ptx::to_bits(d[7]);
  });
}

KERNEL(128, 1) mistake_read_during_load(GRID_CONSTANT Params p) {
  start_load(p);
  if (!wrong(p)) ptx::wait(shared().full, 0);
  p.out[ptx::thread_index()] = shared().tiles[0][1];
  ptx::wait(shared().full, 0);
}

KERNEL(128, 1) mistake_read_during_copy(GRID_CONSTANT Params p) {
  uint32_t* own = &shared().tiles[0][4 * ptx::thread_index()];
  ptx::copy_async(ptx::shared_address(own), p.out, false);
  ptx::commit_copies();
  if (wrong(p)) ptx::wait_copies<1>();
  else ptx::wait_copies<0>();
  p.out[ptx::thread_index()] = *own;
  ptx::wait_copies<0>();
}

// Warp 1 has far more to do first, so only a schedule that starves warp 0 shows the race.
KERNEL(128, 1) mistake_race(GRID_CONSTANT Params p) {
  if (ptx::thread_index() == 0) shared().tiles[0][0] = 0;
  if (!wrong(p)) ptx::sync_block();
  if (ptx::thread_index() / 32 != 1) return;
  for (int i = 0; i < 200; ++i) ptx::sync_warp();
  p.out[ptx::thread_index()] = shared().tiles[0][0];
}

}  // namespace probe
