// Attention on any card from sm_80 on, and in fp32. A persistent block of four warps takes one
// strip at a time. The head size is a run-time value.
#include "attention/portable/exact.cuh"
#include "attention/portable/tensor_cores.cuh"

namespace attention {

struct alignas(Tile) SharedStorage {
  Job<1> job;
};
static_assert(sizeof(SharedStorage) == kJobBytes && 3 * sizeof(Tile) == kPanelBytes);

template <class Element, class Products>
DEVICE void attend(const Call<Args>& call, SharedStorage& shared, int warp) {
  const Job<1>& job = shared.job;
  const Strip& strip = job.strips[0];
  const Products products{call.args, job, reinterpret_cast<Tile*>(&shared + 1), warp};
  Softmax softmax;
  float o[32 * kMostPanels] = {}, factors[2];
  if (job.keys > 0) products.begin();
#pragma unroll 1
  for (int key = 0; key < job.keys; key += Products::kKeys) {
    float s[Products::kKeys / 2] = {};
    products.add_scores(s, key);
    mask(s, strip.visible + 16 * warp - key, job.keys - key);
    if (softmax.weigh(s, call.scale_log2, factors)) scale_rows(o, factors);
    products.add_values(o, s, key);
  }
  close_rows(factors, softmax, call.args, strip, warp);
  scale_rows(o, factors);
  store_rows<Element>(o, factors, call.args, strip, warp);
}

template <class Element, class Products>
DEVICE void run_jobs(const Call<Args>& call) {
  SharedStorage& shared = ptx::shared_memory<SharedStorage>();
  const int warp = warp_index();
  fill_padding<Element>(call, warp, kThreads / 32);
  for (JobQueue<1, Args> queue{call};;) {
    if (warp == 0) queue.claim(shared.job);
    ptx::sync_block();
    if (shared.job.keys == kNoJob) return;
    attend<Element, Products>(call, shared, warp);
    ptx::sync_block();
  }
}

}  // namespace attention

KERNEL(32, 1) attention_schedule(GRID_CONSTANT attention::Call<attention::Args> call) {
  attention::make_schedule<1>(call);
}

KERNEL(attention::kThreads, 2) attention_fp32(GRID_CONSTANT attention::Call<attention::Args> call) {
  attention::run_jobs<float, attention::Exact>(call);
}

KERNEL(attention::kThreads, 2) attention_bf16(GRID_CONSTANT attention::Call<attention::Args> call) {
  attention::run_jobs<ptx::Bf16, attention::TensorCores<ptx::Bf16>>(call);
}

KERNEL(attention::kThreads, 2) attention_fp16(GRID_CONSTANT attention::Call<attention::Args> call) {
  attention::run_jobs<ptx::Fp16, attention::TensorCores<ptx::Fp16>>(call);
}
